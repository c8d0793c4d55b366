"""Symbolic reverse-mode differentiation of an expression tree.

Griewank and Walther, Evaluating Derivatives, 2nd edition, SIAM (2008), chapter 3.
"""

from collections.abc import Collection, Sequence

from pmlfit.formula.expression import (
    Expression,
    apply_operation,
    convert_to_expression,
    sort_topologically,
)


def differentiate(root: Expression, names: Sequence[str]) -> list[Expression]:
    """Differentiate an expression in one reverse sweep, as a gradient tape does.

    Parameters
    ----------
    root : Expression
        The expression to differentiate.
    names : sequence of str
        The independent variables.

    Returns
    -------
    list of Expression
        ∂root/∂name for each of `names`. The derivatives share nodes with `root`.
    """
    adjoints = {root.key: convert_to_expression(1)}
    for node in reversed(sort_topologically(root)):
        if node.key not in adjoints or node.operation is None or node.operation.partials is None:
            continue
        partials = node.operation.partials(node, *node.arguments)
        for argument, partial in zip(node.arguments, partials, strict=True):
            if argument.names.isdisjoint(names):
                continue
            adjoint = apply_operation("multiply", adjoints[node.key], partial)
            if argument.key in adjoints:
                adjoint = adjoints[argument.key] + adjoint
            adjoints[argument.key] = adjoint
    return [adjoints.get(name, convert_to_expression(0)) for name in names]


def hoist_scalar_factors(
    derivatives: Sequence[Expression], root: Expression, array_names: Collection[str]
) -> list[Expression]:
    """Reorder each product, so that its scalar factors are combined before they meet an array.

    The chain rule multiplies by one scalar factor after another, and each costs a pass over the
    rows. The nodes of `root` are reused and never reordered, so its rounding stays as written.

    Parameters
    ----------
    derivatives : sequence of Expression
        The result of `differentiate`.
    root : Expression
        The expression that was differentiated.
    array_names : collection of str
        The names whose values are arrays.

    Returns
    -------
    list of Expression
        Equal to `derivatives` up to rounding error.
    """
    one = convert_to_expression(1)
    root_nodes = set(map(id, sort_topologically(root)))
    factors: dict[int, tuple[Expression, Expression]] = {}  # each node as (array, scalar)

    def multiply_factors(node: Expression) -> Expression:
        return node if id(node) in root_nodes else apply_operation("multiply", *factors[id(node)])

    for node in sort_topologically(*derivatives):
        operands = [factors[id(argument)] for argument in node.arguments]
        array, scalar = node, one
        if node.names.isdisjoint(array_names):
            array, scalar = one, node
        elif node.kind == "negative":
            array, scalar = operands[0][0], -operands[0][1]
        elif node.kind in ("multiply", "divide"):
            array = apply_operation(node.kind, operands[0][0], operands[1][0])
            scalar = apply_operation(node.kind, operands[0][1], operands[1][1])
        elif node.kind == "add" and id(node) not in root_nodes:
            array = apply_operation("add", *map(multiply_factors, node.arguments))
        factors[id(node)] = array, scalar
    return list(map(multiply_factors, derivatives))
