"""Typeset names and numbers for HTML, LaTeX and figures. Users' text is always escaped."""

import re
import unicodedata
from collections.abc import Sequence

SUPERSCRIPTS = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
INTEGER_POWER = re.compile(r"(?<=[\w)])(?:\^|\*\*)(?:\(([-−+]?\d+)\)|([-−+]?\d+)(?!\.?\d))")
EXPONENT = re.compile(r"(?<=[\d)\]])e([+-]\d+)")
ASYMMETRIC_ERRORS = re.compile(r" (\+[\w.]+) (-[\w.]+)")

GREEK_LETTERS = {
    "alpha": "α", "beta": "β", "gamma": "γ", "delta": "δ", "epsilon": "ε", "zeta": "ζ", "eta": "η",
    "theta": "θ", "kappa": "κ", "lambda": "λ", "lam": "λ", "mu": "μ", "nu": "ν", "xi": "ξ",
    "pi": "π", "rho": "ρ", "sigma": "σ", "tau": "τ", "phi": "φ", "chi": "χ", "psi": "ψ",
    "omega": "ω", "Gamma": "Γ", "Delta": "Δ", "Theta": "Θ", "Lambda": "Λ", "Sigma": "Σ",
    "Phi": "Φ", "Psi": "Ψ", "Omega": "Ω",
}  # fmt: skip
# A letter's name with an optional numeric index, unless it is called, as in gamma(x).
GREEK_NAME = re.compile(rf"\b({'|'.join(GREEK_LETTERS)})(?:_?([0-9]+))?(?![^\W_]|\()")

# Characters that pylatexenc leaves unchanged, or spells in a way that a table cell can't take.
LATEX_OVERRIDES = {
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, LaTeX would parse [ and * as options
    "*": "{*}",
    "ħ": r"\ensuremath{\hbar}",
    "√": r"\ensuremath{\surd}",
}
SCRIPTS = re.compile(r"([⁰¹²³⁴-⁾ⁿ]+|(?<=[\w)])\^-?\d*\.\d+)|([₀-₎]+)")
# pylatexenc's macros for other alphabets need packages. These ranges compile without any.
PLAIN_LATEX = re.compile(
    r"[ -~¡-ª¬-º¿-ÏÑ-Ýß-ïñ-ýÿ-ăĆ-ďĒ-ėĚ-ĥĨ-ĭıĹ-ľŁ-ňŌ-ťŨ-űŴ-žΑ-ω–—‘’“”…‰ℏℓΩÅ←-↔∂∆∇∑−∓∝∞∫≈≠≡≤≥⋅]"
)


def escape_html(text: str) -> str:
    """Escape `text` for HTML in a notebook."""
    import html  # deferred: it loads a table of every entity

    # Notebooks typeset the text between two $ signs, unless an element separates them.
    return html.escape(text).replace("$", "<span>$</span>").replace("\n", "<br>")


def format_html_table(rows: Sequence[Sequence[str]]) -> str:
    """Format `rows` of plain text as an HTML table, or as nothing if there are none."""
    if not rows:
        return ""
    body = ""
    for row in rows:
        cells = "".join(f"<td>{escape_html(text)}</td>" for text in row)
        body += f"<tr>{cells}</tr>"
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def format_superscripts(text: str) -> str:
    """Write integer powers as superscripts: ``m/s^2`` becomes ``m/s²``."""
    return INTEGER_POWER.sub(lambda match: (match[1] or match[2]).translate(SUPERSCRIPTS), text)


def format_greek(text: str) -> str:
    """Replace the names of Greek letters: ``tau`` becomes ``τ``, and ``omega0`` becomes ``ω₀``."""
    return GREEK_NAME.sub(
        lambda match: GREEK_LETTERS[match[1]] + (match[2] or "").translate(SUBSCRIPTS), text
    )


def format_power_of_ten(text: str) -> str:
    """Write exponents as powers: ``(1.2 ± 0.3)e-04`` becomes ``(1.2 ± 0.3)×10⁻⁴``."""
    return EXPONENT.sub(lambda match: "×10" + str(int(match[1])).translate(SUPERSCRIPTS), text)


def format_mathtext_number(number: str) -> str:
    """Typeset a formatted number for Matplotlib, with asymmetric errors as stacked scripts."""
    number = ASYMMETRIC_ERRORS.sub(r"$^{\1}_{\2}$", number)
    return format_power_of_ten(number).replace("inf", "∞").replace("-", "−")


def format_latex(text: str) -> str:
    """Escape `text` for LaTeX. A character that needs a package is written as its code point."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    # Splitting on two groups gives plain text, a superscript and a subscript, in turn.
    parts = SCRIPTS.split(format_superscripts(text))
    result = ""
    for index, part in enumerate(parts):
        if part and index % 3 == 0:
            result += "".join(map(_escape_latex_character, part))
        elif part:
            script = unicodedata.normalize("NFKC", part).replace("−", "-").lstrip("^")
            result += f"${'^' if index % 3 == 1 else '_'}{{{script}}}$"
    return result


def _escape_latex_character(character: str) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    if character in LATEX_OVERRIDES:
        return LATEX_OVERRIDES[character]
    if not PLAIN_LATEX.match(character):
        return rf"\texttt{{U+{ord(character):04X}}}"
    return str(
        unicode_to_latex(character, unknown_char_policy="unihex", unknown_char_warning=False)
    )


def format_latex_cell(cell: str) -> str:
    """Typeset a formatted number in math mode. A cell that holds a word is set as text."""
    if not cell or re.search(r"[a-z]{4}", cell):
        return format_latex(cell)
    cell = ASYMMETRIC_ERRORS.sub(r"^{\1}_{\2}", cell)
    cell = EXPONENT.sub(lambda match: rf" \times 10^{{{int(match[1])}}}", cell)
    return "$" + cell.replace("±", r"\pm").replace("inf", r"\infty") + "$"


def format_latex_comment(text: str) -> str:
    """Prefix each line of `text` with LaTeX's comment sign."""
    return "\n".join(f"% {line}" for line in text.splitlines())
