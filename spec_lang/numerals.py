"""Numbers as people write them, in a theory or after `-D`."""

from fractions import Fraction

from caisar.spec_lang import limits

_LARGEST_EXPONENT = 4_000


def read_numeral(text: str) -> int | Fraction:
    """The exact value: an `int` for the forms of an integer. Raises `ValueError`."""
    if len(text) > limits.LITERAL_CHARACTERS:
        raise ValueError(f"it is longer than the limit of {limits.LITERAL_CHARACTERS:,} characters")
    text = text.strip().lower()
    if text.startswith(("-", "+")) and text[1:2] not in "+-":
        return read_numeral(text[1:]) * (-1 if text[0] == "-" else 1)
    if not text.isascii() or text[:1] not in tuple("0123456789."):
        raise ValueError("it is not a number")
    text = text.replace("_", "")
    hexadecimal = text.startswith("0x")
    mantissa, marker, exponent = text.partition("p" if hexadecimal else "e")
    whole, point, decimals = mantissa.partition(".")
    try:
        if not (point or marker):
            return int(text, 10 if text.isdigit() else 0)
        digits, power = (
            int(whole + decimals, 16 if hexadecimal else 10),
            int(exponent or marker or 0),
        )
    except ValueError:
        raise ValueError("it is not a number") from None
    if abs(power) > _LARGEST_EXPONENT:
        raise ValueError(f"its exponent is beyond the limit of {_LARGEST_EXPONENT:,}")
    if hexadecimal:
        return digits * Fraction(2) ** (power - 4 * len(decimals))
    return digits * Fraction(10) ** (power - len(decimals))


def nearest_float(value: int | Fraction) -> Fraction:
    try:
        return Fraction(float(value))
    except OverflowError:
        raise ValueError("it is too large for a 64-bit float") from None


def read_float(text: str) -> Fraction:
    """The float64 nearest to a number, or to a quotient such as `2/255`."""
    top, slash, bottom = text.partition("/")
    divisor = read_numeral(bottom) if slash else 1
    if divisor == 0:
        raise ValueError("it divides by zero")
    return nearest_float(Fraction(read_numeral(top)) / divisor)


def read_floats(text: str) -> list[Fraction]:
    return [read_float(part) for part in text.split(",")]
