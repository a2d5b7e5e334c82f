"""Escape text so that every LaTeX engine typesets it literally, with no package."""

import unicodedata

_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma sigma tau "
    "upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_MATH_COMMANDS = {
    **dict(zip("αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_NAMES.split(), strict=True)),
    **{"µ": "mu", "×": "times", "±": "pm", "≤": "leq", "≥": "geq", "≠": "neq", "·": "cdot"},
}
_REPLACEMENTS = {
    **{character: "\\" + character for character in "{}$&#%_"},
    **{character: f"{{{character}}}" for character in "-*`'"},  # prevents ligatures, and \\* at a row's start
    **{character: f"$\\{command}$" for character, command in _MATH_COMMANDS.items()},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", '"': r'\texttt{"}'},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "−": "$-$", "²": "$^2$", "³": "$^3$"},
}
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_OTHER_SUPPORTED_CHARACTERS = "ßæÆøØœŒłŁı°€£¥§¡¿–—‘’“”…"


def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if character.isascii() or character in _OTHER_SUPPORTED_CHARACTERS:
        return character
    base, *accents = list(unicodedata.normalize("NFD", character))
    if base.isascii() and accents and accents[0] in _ACCENTS and ord(character) < 0x180:
        return character
    # pdfLaTeX stops at a character that it has no definition for, so there its code point is shown.
    return rf"\ifdefined\Umathchar {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text`, which has no control characters."""
    return "".join(map(_escape_character, unicodedata.normalize("NFC", text)))
