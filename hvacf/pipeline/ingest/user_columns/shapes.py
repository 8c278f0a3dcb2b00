"""Recognizes personal data by the shape of a value, whatever its column's header."""

import pyarrow as pa
import pyarrow.compute as pc

MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
STREET = r"(street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|close|court|rue|calle|via)"
DECIMAL_PATTERN = r"^-?[\d,]+\.\d+$|^-?[\d.]+,\d+$"  # never personal, although it may have a phone number's digits

# RE2 patterns by kind of data, in order of precedence. They match lower-case text in NFKC form.
SHAPE_PATTERNS = {
    "contact details": [r"\S@\S+\.\S", r"^(https?://|www\.|@\w)", r"^\d{1,3}(\.\d{1,3}){3}$"],
    "dates": [
        r"^(19|20)\d\d ?[-/.年] ?\d\d?(\D|$)",
        r"^\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})(\D|$)",
        rf"\b{MONTH}[- /,]+(\d\d?(st|nd|rd|th)?[- /,]+)?\d{{2,4}}\b|^\d\d?(st|nd|rd|th)?[- .]*{MONTH}$",
        r"\d月\d\d?日|^(19|20)\d{6}t\d",
    ],
    "postcodes": [
        r"^[a-z]{1,2}\d[a-z\d]? ?\d[a-z]{2}$",  # United Kingdom
        r"^[a-z]\d[a-z] ?\d[a-z]\d$",  # Canada
        r"^\d{4} ?[a-z]{2}$",  # Netherlands
        r"^(〒 ?)?\d{3}-\d{4}$|^\d{5}-\d{3,4}$|^\d{4}-\d{3}$|^\d{3} \d\d$",  # Japan, US, Brazil, Portugal, Sweden
    ],
    "phone or account numbers": [
        r"^\+?\(?(\d[ ()./-]{0,3}){9,19}((x|ext\.?) ?\d+)?$",
        r"^(\+|\(?0)(\d[ ()./-]{0,3}){6,}$",
        r"^[a-z]{2}\d\d( ?\d{4}| ?[a-z]{4})( ?\d{2,4}){2,}$",  # IBAN
        r"^[a-z]{1,4}[-_ #]?\d{5,}$|^[\da-f-]{32,}$",
    ],
    "addresses": [
        rf"^\d+[a-z]?,? (.+ )?{STREET}\b",
        r"(stra(ss|ß)e|str\.|straat|weg|gatan) \d|^(rue|calle|via|rua) .+ \d",
        r"\d丁目|\d番地|[市区町村].*\d-\d",
    ],
    "free text": [r"(\S+\s+){7}\S", r"(?s)^.{61}", "。"],
}


def classify_values(values: pa.Array) -> pa.Array:
    """Return the key in SHAPE_PATTERNS of the first shape that each of the strings `values` has, or null."""
    text = pc.utf8_lower(pc.utf8_normalize(values, "NFKC"))
    is_decimal = pc.match_substring_regex(text, DECIMAL_PATTERN)
    matches = [pc.match_substring_regex(text, "|".join(patterns)) for patterns in SHAPE_PATTERNS.values()]
    return pc.case_when(pc.make_struct(is_decimal, *matches), pa.scalar(None, pa.string()), *SHAPE_PATTERNS)


def count_digits(values: pa.Array) -> pa.Array:
    """Return the length of each of `values` that is an unsigned integer, which may end in `.0`, and otherwise 0."""
    text = pc.replace_substring_regex(pc.utf8_normalize(values, "NFKC"), r"\.0+$", "")
    return pc.if_else(pc.ascii_is_decimal(text), pc.utf8_length(text), 0)
