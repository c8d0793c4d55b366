"""Parse and format formulas. `ast.parse` supplies the syntax tree, and nothing is executed."""

import ast
import inspect
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from pmlfit._headings import match_heading
from pmlfit._typing import Array
from pmlfit.errors import InputError
from pmlfit.formula.autodiff import differentiate
from pmlfit.formula.expression import (
    MACROS,
    OPERATIONS,
    CompiledExpression,
    Expression,
    apply_operation,
    convert_to_expression,
    list_names,
    make_symbol,
    sort_topologically,
    substitute_names,
)
from pmlfit.linalg.chunking import iter_row_slices

# These limits keep the recursive tree walks far from Python's recursion limit.
MAX_LENGTH = 2_000
MAX_DEPTH = 100
LIVE_ARRAY_COUNT = 4  # arrays in use at one time in an evaluation; sets the chunk length

# A name that starts with a backtick cannot be written in a formula, so these never collide.
OWN_VALUE = "`%"  # the quantity that a percentage such as 0.5% refers to
LITERAL_PREFIX = "`±"

SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
NAME = rf"[^\W\d{SUPERSCRIPTS}][^\W{SUPERSCRIPTS}]*"
UNQUOTED_NAME = re.compile(rf"(?!(pi|π|and|or|not)$){NAME}")
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
PLUS_MINUS = r"(?:\+/?[-−]|±)"
TOKEN = re.compile(
    rf"""(?P<number>{NUMBER})(?P<percent>\s*%)?
        (?:\s*{PLUS_MINUS}\s*(?P<error>{NUMBER})(?P<error_percent>\s*%)?)?
    | `(?P<quoted>[^`]+)`
    | (?P<text>'[^']*'|\"[^\"]*\")
    | (?P<name>{NAME})(?P<call>(?=\s*\())?
    | (?P<superscript>⁻?[{SUPERSCRIPTS}]+)
    | (?P<plus_minus>\+/[-−]|±)
    | (?P<symbol>\*\*|[<>=!]=|&&|\|\||\S)""",
    re.VERBOSE,
)
PYTHON_TOKENS = {"^": "**", "=": "==", "−": "-", "×": "*", "·": "*"}
PYTHON_TOKENS |= {"&": "and", "&&": "and", "|": "or", "||": "or"}
PYTHON_TOKENS |= {token: token for token in ("+", "-", "*", "**", "/", "(", ")", ",")}
PYTHON_TOKENS |= {token: token for token in ("<", "<=", ">", ">=", "==", "!=", "and", "or", "not")}


class Operator(NamedTuple):
    """An infix or prefix operator: its key in `OPERATIONS`, its spelling and its precedence."""

    kind: str
    symbol: str
    precedence: int


OPERATORS: dict[type, Operator] = {
    ast.Or: Operator("logical_or", " or ", 1),
    ast.And: Operator("logical_and", " and ", 2),
    ast.Not: Operator("logical_not", "not ", 3),
    ast.Lt: Operator("less", " < ", 4),
    ast.LtE: Operator("less_equal", " <= ", 4),
    ast.Gt: Operator("greater", " > ", 4),
    ast.GtE: Operator("greater_equal", " >= ", 4),
    ast.Eq: Operator("equal", " == ", 4),
    ast.NotEq: Operator("not_equal", " != ", 4),
    ast.Add: Operator("add", " + ", 5),
    ast.Sub: Operator("subtract", " - ", 5),
    ast.Mult: Operator("multiply", "*", 6),
    ast.Div: Operator("divide", "/", 6),
    ast.UAdd: Operator("positive", "+", 7),
    ast.USub: Operator("negative", "-", 7),
    ast.Pow: Operator("power", "^", 8),
}
OPERATORS_BY_KIND = {operator.kind: operator for operator in OPERATORS.values()}
ATOM_PRECEDENCE = 9
LEFT_ASSOCIATIVE = ("add", "subtract", "multiply", "divide")


class UncertainNumber(NamedTuple):
    """A value and its standard error."""

    value: float
    error: float


class Formula:
    """A parsed formula.

    Parameters
    ----------
    text : str
        The formula.
    constants : mapping of str to float, optional
        Names to replace by numbers.
    column_names : collection of str, optional
        The headings that names can refer to. If one is ``e``, then ``e^n`` is a power of that
        column. An exponent that contains a column, as in ``e^(-t/tau)``, stays an exponential.
    percentages : bool, optional
        Allow ``0.5%``, as a fraction of the absolute value of the name `OWN_VALUE`.
    texts : bool, optional
        Allow comparisons with a string, as in ``kind == 'a'``.
    uncertainties : bool, optional
        Allow a value with an error, as in ``10000+-500``. Otherwise that raises InputError.

    Attributes
    ----------
    text : str
        The formula, with its whitespace collapsed.
    expression : Expression
        Its tree.
    names : tuple of str
        Its names in order of first occurrence, with `texts` and without `uncertain_literals`.
    texts : list of str
        Its string literals, each in single quotes.
    labels : set of str
        The names that are compared with one of `texts`.
    uncertain_literals : dict of str to UncertainNumber
        Each value with an error, under the generated name that it has in `expression`.

    Raises
    ------
    InputError
        If `text` is not a valid formula.
    """

    def __init__(
        self,
        text: str,
        constants: Mapping[str, float] | None = None,
        *,
        column_names: Collection[str] = (),
        percentages: bool = False,
        texts: bool = False,
        uncertainties: bool = False,
    ) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(
                f"A formula has {len(text):,} characters. The limit is {MAX_LENGTH:,}."
            )
        self.text = " ".join(text.split())
        self.texts: list[str] = []
        self.uncertain_literals: dict[str, UncertainNumber] = {}
        self._column_names = column_names
        self._allows_percentages = percentages
        self._allows_uncertainties = uncertainties
        # Python parses only placeholders, so that `lambda` and `µ` are ordinary names.
        self._tokens: dict[str, re.Match[str]] = {}
        source = " ".join(map(self._translate_token, TOKEN.finditer(text)))
        self._check_power_operands(source)
        try:
            tree = ast.parse(source, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            raise self._make_error("check its brackets, and write every product with *") from None
        self.expression = substitute_names(self._build_node(tree, 0), constants or {})
        self.names = tuple(
            name for name in list_names(self.expression) if name not in self.uncertain_literals
        )
        if self.texts and not texts:
            raise self._make_error("quotes are for text in a condition. Put a name in `backticks`")
        self.labels = self._find_labels()

    def evaluate(self, columns: Mapping[str, Array], n: int, by: Sequence[str] = ()) -> Array:
        """Evaluate the formula and its derivatives in each row.

        Parameters
        ----------
        columns : mapping of str to ndarray
            An array of length `n` for each of `names`. An uncertain literal that is not among
            them takes its central value.
        n : int
            The row count.
        by : sequence of str, optional
            The names, or keys of `uncertain_literals`, to differentiate by.

        Returns
        -------
        ndarray of shape (1 + len(by), n)
            The values, then each derivative.
        """
        inputs = {
            name: np.broadcast_to(literal.value, n)
            for name, literal in self.uncertain_literals.items()
        }
        inputs |= {name: columns[name] for name in self.expression.names if name in columns}
        program = CompiledExpression([self.expression, *differentiate(self.expression, by)], inputs)
        result = np.empty((1 + len(by), n))
        with np.errstate(all="ignore"):
            for rows in iter_row_slices(n, LIVE_ARRAY_COUNT):
                outputs = program(*(column[rows] for column in inputs.values()))
                for result_row, values in zip(result, outputs, strict=True):
                    result_row[rows] = values
        return result

    def _make_error(self, remedy: str) -> InputError:
        return InputError(f"Can't read the formula {self.text!r}: {remedy}.")

    def _find_labels(self) -> set[str]:
        labels: set[str] = set()
        for node in sort_topologically(self.expression):
            operands = [operand.value for operand in node.arguments if operand.kind == "name"]
            if set(operands).isdisjoint(self.texts):
                continue
            if node.kind not in ("equal", "not_equal") or len(operands) < 2:
                raise self._make_error("text can only be compared with a column, by == or !=")
            labels.update(operands)
        return labels

    def _translate_token(self, token: re.Match[str]) -> str:
        """Return the Python source for `token`, which is a placeholder for every leaf."""
        if token[0] in PYTHON_TOKENS:
            return PYTHON_TOKENS[token[0]]
        if token["plus_minus"]:
            raise self._make_error(f"{token[0]} must be between two numbers, as in 10000±500")
        if token["symbol"]:
            raise self._make_error(
                f"{token[0]} is not an operator. Put a name that contains it in `backticks`"
            )
        if token["superscript"]:
            return "** " + unicodedata.normalize("NFKC", token[0]).replace("−", "-")
        if token["call"] is not None:
            if token[0] not in OPERATIONS and token[0] not in MACROS:
                raise self._make_error(
                    f"{token[0]} is not a function, such as exp, log, sqrt or sin. Write a product "
                    "with *, and put a name that has brackets in `backticks`"
                )
            return token[0]
        if token["error"] and (token["percent"] or not self._allows_uncertainties):
            raise self._make_error(
                f"{token[0]} is a value with an error, which can't be used here. Write the value "
                "alone. For a subtraction, write - without the +. In a model, use a parameter, "
                "and fix that to the value with its error"
            )
        placeholder = f"_{len(self._tokens)}"
        self._tokens[placeholder] = token
        return placeholder

    def _check_power_operands(self, source: str) -> None:
        """Reject ``10^4+-500`` and ``5+-10^-2``, where the error's extent is ambiguous."""
        for placeholder, token in self._tokens.items():
            pattern = rf"\*\* ([-+] )*{placeholder}\b|{placeholder} \*\*"
            if token["error"] and re.search(pattern, source):
                raise self._make_error(
                    f"{token[0]} is ambiguous beside a power. Put it in brackets, and write a "
                    "power of ten as in 1e4"
                )

    def _build_leaf(self, token: re.Match[str]) -> Expression:
        if token["error"]:
            value = float(token["number"])
            error = float(token["error"]) * (value / 100 if token["error_percent"] else 1)
            name = f"{LITERAL_PREFIX}{token.start()}"
            self.uncertain_literals[name] = UncertainNumber(value, error)
            return make_symbol(name)
        if token["percent"]:
            if not self._allows_percentages:
                raise self._make_error("only an error can be a percentage. Write 5% as 0.05")
            fraction = float(token["number"]) / 100
            return apply_operation("multiply", fraction, abs(make_symbol(OWN_VALUE)))
        if token["number"]:
            return convert_to_expression(token["number"])
        if token[0] in ("pi", "π"):
            return convert_to_expression(math.pi)
        name = token["quoted"] or token["name"] or f"'{token['text'][1:-1]}'"
        if token["text"] and name not in self.texts:
            self.texts.append(name)
        return make_symbol(name)

    def _build_node(self, node: ast.expr, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise self._make_error(f"it is nested more than {MAX_DEPTH} deep, which is the limit")

        def build_children(*children: ast.expr) -> list[Expression]:
            return [self._build_node(child, depth + 1) for child in children]

        match node:
            case ast.Name(id=placeholder) if placeholder in self._tokens:
                return self._build_leaf(self._tokens[placeholder])
            case ast.Constant(value=int(superscript)):
                return convert_to_expression(superscript)
            case ast.UnaryOp(op=operator, operand=operand):
                return apply_operation(OPERATORS[type(operator)].kind, *build_children(operand))
            case ast.BinOp(op=operator, left=left, right=right):
                u, v = build_children(left, right)
                if isinstance(operator, ast.Pow) and self._is_exponential(left, v):
                    return apply_operation("exp", v)
                return apply_operation(OPERATORS[type(operator)].kind, u, v)
            case ast.BoolOp(op=operator, values=values):
                combine = partial(apply_operation, OPERATORS[type(operator)].kind)
                return reduce(combine, build_children(*values))
            case ast.Compare(left=left, ops=operators, comparators=comparators):
                operands = build_children(left, *comparators)
                kinds = [OPERATORS[type(operator)].kind for operator in operators]
                comparisons = map(apply_operation, kinds, operands, operands[1:])
                return reduce(partial(apply_operation, "logical_and"), comparisons)
            case ast.Call(func=ast.Name(id=function), args=arguments, keywords=[]):
                if function not in self._tokens:
                    return self._build_call(function, build_children(*arguments))
        raise self._make_error("check its brackets and commas, and write every product with *")

    def _is_exponential(self, base: ast.expr, exponent: Expression) -> bool:
        """Return whether `base` is Euler's number, and not a column or a parameter named e."""
        token = self._tokens.get(base.id) if isinstance(base, ast.Name) else None
        if token is None or token[0] != "e" or not exponent.names:
            return False
        if match_heading("e", self._column_names) is None:
            return True
        return any(match_heading(name, self._column_names) for name in exponent.names)

    def _build_call(self, function: str, arguments: list[Expression]) -> Expression:
        try:
            if function in OPERATIONS:  # the signature of `partials` is (result, *arguments)
                partials = OPERATIONS[function].partials or (lambda f, u: ())
                inspect.signature(partials).bind(None, *arguments)
            return apply_operation(function, *arguments)
        except TypeError:
            raise self._make_error(f"{function} can't take {len(arguments)} arguments") from None


def parse_uncertain_number(text: str) -> UncertainNumber:
    """Parse ``VALUE`` or ``VALUE+-ERROR``, where each part is a formula of numbers.

    Parameters
    ----------
    text : str
        For example ``2*pi``, ``5.05+-0.02``, ``pi/2 ± 1%`` or ``1/(10000+-500)``.

    Returns
    -------
    UncertainNumber
        The error is 0 if `text` has none.

    Raises
    ------
    InputError
        If `text` contains a name, or its value or error is not finite, or its error is negative.
    """
    value_text, *error_texts = re.split(PLUS_MINUS, text)
    if len(error_texts) != 1 or value_text.count("(") != value_text.count(")"):
        value_text, error_texts = text, []
    formula = Formula(value_text, uncertainties=True)
    error_formula = Formula(error_texts[0] if error_texts else "0", percentages=True)
    if formula.names or not set(error_formula.names) <= {OWN_VALUE}:
        raise InputError(f"Expected a number such as 2.5 or 2.5+-0.1, got {text!r}.")
    literals = formula.uncertain_literals
    value, *slopes = formula.evaluate({}, 1, list(literals))[:, 0].tolist()
    errors = [error_formula.evaluate({OWN_VALUE: np.array([value])}, 1).item()]
    errors += [slope * item.error for slope, item in zip(slopes, literals.values(), strict=True)]
    error = math.hypot(*errors)
    if not math.isfinite(value + error) or errors[0] < 0:
        raise InputError(f"Expected a finite number with a non-negative error, got {text!r}.")
    return UncertainNumber(value, error)


def upgrade_formula(text: str, column_names: Collection[str] = ()) -> str:
    """Rewrite a formula from a version 1 or 2 model file, so that it keeps its meaning.

    In those files ``1+-2`` is a subtraction, and ``e^n`` is an exponential even if a column is
    named ``e``. Any other `text` is returned unchanged.
    """
    text = TOKEN.sub(
        lambda token: re.sub(r"\+(?=[-−])", "+ ", token[0]) if token["error"] else token[0], text
    )
    saved = Formula(text).expression
    if saved.size == Formula(text, column_names=column_names).expression.size:
        return text
    return format_expression(saved)


def format_expression(root: Expression) -> str:
    """Return a formula that parses back to `root`.

    Raises
    ------
    ValueError
        If `root` exceeds `MAX_LENGTH` nodes, or contains a number that is not finite.
    """
    if root.size > MAX_LENGTH:
        raise ValueError(f"the expression has {root.size} nodes, and the limit is {MAX_LENGTH}")
    return _format_node(root)[0]


def _format_node(node: Expression) -> tuple[str, int]:
    """Return the text of `node`, and the precedence of its outermost operator."""
    if node.kind == "name":
        is_unquoted = UNQUOTED_NAME.fullmatch(node.value)
        return (node.value if is_unquoted else f"`{node.value}`"), ATOM_PRECEDENCE
    if node.kind == "number":
        if not math.isfinite(node.value):
            raise ValueError(f"the expression contains the number {node.value}")
        text = repr(float(node.value)).removesuffix(".0")
        return text, OPERATORS[ast.USub].precedence if text[0] == "-" else ATOM_PRECEDENCE
    arguments = list(map(_format_node, node.arguments))
    if node.kind not in OPERATORS_BY_KIND:
        return f"{node.kind}({', '.join(text for text, _ in arguments)})", ATOM_PRECEDENCE
    _, symbol, precedence = OPERATORS_BY_KIND[node.kind]
    texts = [text if inner > precedence else f"({text})" for text, inner in arguments]
    if len(texts) == 1:
        return symbol + texts[0], precedence
    if arguments[0][1] == precedence and node.kind in LEFT_ASSOCIATIVE:
        texts[0] = arguments[0][0]
    if node.kind == "power" and texts[0] == "e":  # unquoted, it would parse as an exponential
        texts[0] = "`e`"
    return symbol.join(texts), precedence
