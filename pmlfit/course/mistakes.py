"""Name the common mistakes in TensorFlow code, each with its remedy."""

import inspect
import re
import sys
import traceback
from collections.abc import Sequence
from types import FrameType
from typing import Any

from pmlfit.course.loss_function import LossFunction
from pmlfit.errors import FitError, InputError, PmlfitError

BROADCASTING_OPERATIONS = ("AddV2", "Sub", "Mul", "RealDiv", "SquaredDifference")

TF1_REPLACEMENTS = {
    "placeholder": "Use the NumPy array itself, or pass it to model(x) as an argument.",
    "Session": "Call train_step() in the loop, and read a value with m.numpy().",
    "InteractiveSession": "Call train_step() in the loop, and read a value with m.numpy().",
    "global_variables_initializer": "Remove it: a tf.Variable is initialised when it is created.",
    "initialize_all_variables": "Remove it: a tf.Variable is initialised when it is created.",
    "reset_default_graph": "Remove it: there is no default graph.",
    "get_variable": "Use tf.Variable(value, dtype=tf.float64).",
    "gradients": "Compute the loss inside `with tf.GradientTape() as tape:`, then tape.gradient.",
    "assign": "Use the Variable's method, m.assign(value).",
    "assign_add": "Use the Variable's method, m.assign_add(value).",
    "assign_sub": "Use the Variable's method, m.assign_sub(value).",
    "contrib": "Its layers, losses and optimisers are now in tf.keras.",
    "set_random_seed": "Use tf.random.set_seed.",
    "train.GradientDescentOptimizer": (
        "Use tape.gradient and parameter.assign_sub(learning_rate * slope), "
        "or tf.keras.optimizers.SGD."
    ),
    "train.MomentumOptimizer": "Use tf.keras.optimizers.SGD(learning_rate, momentum).",
    "train.RMSPropOptimizer": "Use tf.keras.optimizers.RMSprop.",
    "train.AdagradOptimizer": "Use tf.keras.optimizers.Adagrad.",
    "train.AdamOptimizer": "Use tf.keras.optimizers.Adam.",
}
TF1_ADVICE = 'See "TensorFlow 1 and 2" in docs/bevan.md.'
NO_GRADIENT_ADVICE = (
    "The loss must use it, and only through TensorFlow: .numpy(), float() and NumPy's functions "
    "cut the tape. Use tf.exp and the like, or take it out of the parameters."
)

# {pattern in "ExceptionType: message": explanation}. AutoGraph re-creates the exceptions raised in
# a tf.function, so only their type and text identify them.
EXPLANATIONS = {
    r"tf\.placeholder\(\) is not compatible": (
        f"tf.placeholder is TensorFlow 1. {TF1_REPLACEMENTS['placeholder']}"
    ),
    r"The Session graph is empty|NameError: name 'sess' is not": (
        f"sess.run is TensorFlow 1. {TF1_REPLACEMENTS['Session']}"
    ),
    r"object has no attribute 'minimize'|should be a function when eager execution": (
        "optimiser.minimize(loss) is TensorFlow 1. Use "
        "optimiser.apply_gradients(zip(tape.gradient(chi2, parameters), parameters))."
    ),
    r"unexpected keyword argument 'feed_dict'": (
        "feed_dict is TensorFlow 1. Pass the arrays as arguments, or use them directly."
    ),
    r"'SymbolicTensor' object has no attribute 'numpy'|Cannot convert a symbolic tf\.Tensor"
    r"|numpy\(\) is only available when eager|real number, not '?SymbolicTensor"
    r"|format string passed to SymbolicTensor": (
        "Inside @tf.function a tensor has no value yet, so .numpy(), formatting and NumPy's "
        "functions fail. Use TensorFlow's, such as tf.exp and tf.print, or remove @tf.function."
    ),
    r"`variable [-+*/]= value` with `tf\.Variable`s is not supported": (
        "A tf.Variable has no -= or +=. Use parameter.assign_sub(step) or .assign_add(step)."
    ),
    r"only supports singleton tf\.Variables": (
        "A tf.Variable or an optimiser is created inside @tf.function. Create it once, above."
    ),
    r"expected to be a (double|float) tensor but is a (double|float) tensor"
    r"|type float(32|64) that does not match type float(32|64)"
    r"|requested dtype float(32|64) for Tensor with dtype float(32|64)": (
        "TensorFlow doesn't mix float32 with float64, and its default is float32. Give each "
        "tf.Variable and tf.random call dtype=tf.float64, or use tf.cast."
    ),
}
# These also occur in code without gradients, so they count only in a script that takes one.
NO_GRADIENT_PATTERN = (
    r"unsupported operand type\(s\) for \*.*'NoneType'|None values not supported"
    r"|No gradients provided|convert a value \(None\)|Argument `target` should be"
    r"|'(numpy\.\w+|float)' object has no attribute '_id'"
)


def check_loss_function(loss_function: LossFunction, variable_names: Sequence[str]) -> None:
    """Raise InputError if the loss broadcasts by mistake, or a parameter has no gradient."""
    from pmlfit.backend import tf

    _check_broadcasting(loss_function)  # first, because an [N, N] tensor may not fit in memory
    try:
        with tf.GradientTape() as tape:
            value = loss_function.loss()
    except NameError:  # the loss may use a name that only the loop defines, such as its batch
        return
    except Exception as error:
        if explanation := explain_error(error):
            raise explanation from None
        raise
    loss_function.check_value(value)

    gradients = tape.gradient(tf.convert_to_tensor(value), loss_function.parameters)
    for name, gradient in zip(variable_names, gradients, strict=True):
        if gradient is None:
            raise InputError(f"{name} has no gradient. {NO_GRADIENT_ADVICE}")


def _check_broadcasting(loss_function: LossFunction) -> None:
    """Trace the loss and check its graph, which needs no memory for the tensors."""
    from pmlfit.backend import tf

    def trace_loss() -> None:
        getattr(loss_function.loss, "python_function", loss_function.loss)()

    try:
        graph = tf.function(trace_loss, autograph=False).get_concrete_function().graph
    except Exception:  # a loss that only runs eagerly can raise any exception when traced
        return
    _check_graph(graph, loss_function.parameters)


def check_step(step: Any, parameters: Sequence[Any]) -> None:
    """Raise InputError if a loss written inside the tf.function `step` broadcasts by mistake."""
    has_arguments = bool(inspect.signature(step.python_function).parameters)
    if step.experimental_get_tracing_count() and not has_arguments:
        _check_graph(step.get_concrete_function().graph, parameters)


def _check_graph(graph: Any, parameters: Sequence[Any]) -> None:
    """Raise InputError if `graph` combines predictions and data of shapes [N, 1] and [N]."""
    handle_ids = {id(parameter.handle) for parameter in parameters}
    parameter_operations = {
        placeholder.op for handle, placeholder in graph.captures if id(handle) in handle_ids
    }
    sources: dict[Any, set[str]] = {}  # what each operation's output depends on
    for operation in graph.get_operations():  # in topological order
        operands = [sources[tensor.op] for tensor in operation.inputs]
        sources[operation] = set().union(*operands)
        if operation in parameter_operations:
            sources[operation] = {"parameters"}
        elif not operands and any(map(_can_hold_data, operation.outputs)):
            sources[operation] = {"data"}
        # Broadcasting data against bare parameters, or predictions together, is deliberate.
        is_residual = sorted(operands, key=len) == [{"data"}, {"data", "parameters"}]
        is_forward = not operation.name.startswith("gradient_tape")
        if is_residual and is_forward and operation.type in BROADCASTING_OPERATIONS:
            _check_shapes([tensor.shape.as_list() for tensor in operation.inputs if tensor.shape])


def _can_hold_data(tensor: Any) -> bool:
    """Return whether a graph's input is an array of floats or a Variable, not a scalar or index."""
    is_array = tensor.dtype.is_floating and tensor.shape.num_elements() != 1
    return bool(is_array or tensor.dtype.name == "resource")


def _check_shapes(shapes: list[list[int | None]]) -> None:
    for shape in shapes:
        n = shape[0] if shape else None
        if n and n > 1 and shape == [n, 1] and ([n] in shapes or [1, n] in shapes):
            raise InputError(
                f"The loss combines the shapes {shapes[0]} and {shapes[1]}, which broadcast to "
                f"[{n}, {n}] and pair every point with every other. Give both the shape [{n}], "
                "with .ravel() or tf.reshape(..., [-1])."
            )


def explain_error(error: BaseException) -> PmlfitError | None:
    """Translate an exception from a lesson into a short error that names its cause and remedy.

    Parameters
    ----------
    error : BaseException
        With its traceback, from which the lesson's line number is taken.

    Returns
    -------
    PmlfitError or None
        None unless `error` is a known mistake in TensorFlow code, or a failure of the device.
    """
    if "tensorflow" not in sys.modules or isinstance(error, PmlfitError):
        return None
    if device_error := explain_device_error(error):
        return device_error
    explanation = _explain_mistake(error)
    return InputError(_format_location(error) + explanation) if explanation else None


def explain_device_error(error: BaseException) -> FitError | None:
    """Return a FitError if `error` is a failure of the device or its libraries."""
    from pmlfit.backend import tf

    errors = tf.errors
    if isinstance(error, errors.ResourceExhaustedError):
        return FitError(
            "The device ran out of memory. Use fewer points or epochs, close other programs that "
            'use it, or set device = "cpu" if it is a GPU.'
        )
    if isinstance(error, errors.OpError) and re.search("libdevice|ptxas", error.message):
        return FitError(
            "XLA can't find CUDA's libdevice or ptxas, which it needs to compile for a GPU. "
            'Run pip install "tensorflow[and-cuda]", or set device = "cpu".'
        )
    if isinstance(error, errors.InternalError) or (
        isinstance(error, errors.OpError) and re.search("CUDA|cuDNN|cuBLAS|DNN", error.message)
    ):
        cause = error.message.strip().rpartition("\n")[2]
        return FitError(f'The device failed: {cause.rstrip(".")}. Try device = "cpu".')
    return None


def _explain_mistake(error: BaseException) -> str | None:
    text = f"{type(error).__name__}: {error}"
    if match := re.search(r"module 'tensorflow([\w.]*)' has no attribute '(\w+)'", text):
        module = re.sub(r"^\.(_api\.v2\.)?", "", match[1])  # tf.train is tensorflow._api.v2.train
        return _explain_tf1_name(f"{module}.{match[2]}".lstrip("."))
    for pattern, explanation in EXPLANATIONS.items():
        if re.search(pattern, text):
            return explanation
    if re.search(NO_GRADIENT_PATTERN, text) and _uses_gradient_tape(error):
        return f"A parameter has no gradient. {NO_GRADIENT_ADVICE}"
    return None


def _explain_tf1_name(name: str) -> str | None:
    """Explain the missing attribute ``tf.<name>``, if TensorFlow 1 had it."""
    from pmlfit.backend import tf

    if name in TF1_REPLACEMENTS:
        return f"tf.{name} is TensorFlow 1. {TF1_REPLACEMENTS[name]}"
    function: Any = tf.compat.v1
    for attribute in name.split("."):
        function = getattr(function, attribute, None)
    if function is None:
        return None
    moved = [
        f"Use tf.{module}.{attribute}."
        for module in ("random", "math", "linalg")
        for attribute, value in vars(getattr(tf, module)).items()
        if value is function
    ]
    return f"tf.{name} is TensorFlow 1. {moved[0] if moved else TF1_ADVICE}"


def _uses_gradient_tape(error: BaseException) -> bool:
    """Return whether `error` arose in a tf.function, or in a function that opens a tape."""
    frames = traceback.walk_tb(error.__traceback__)
    lesson_frames = [frame for frame, _ in frames if _is_lesson(frame)]
    has_tape = any("GradientTape" in frame.f_code.co_names for frame in lesson_frames[-1:])
    return has_tape or "in user code" in str(error)


def _format_location(error: BaseException) -> str:
    """Return "Line N: " for the innermost line of the lesson that `error` passed through."""
    lesson_lines = [
        (frame.f_code.co_filename, line_number)
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if _is_lesson(frame)
    ]
    if not lesson_lines:
        return ""
    path, line_number = lesson_lines[-1]
    # AutoGraph lists the frames inside a tf.function in the message.
    traced_lines = re.findall(rf'File "{re.escape(path)}", line (\d+)', str(error))
    return f"Line {[line_number, *traced_lines][-1]}: "


def _is_lesson(frame: FrameType) -> bool:
    is_generated = "__autograph_generated" in frame.f_code.co_filename
    return frame.f_globals.get("__name__") == "__main__" and not is_generated
