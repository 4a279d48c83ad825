"""Alphabets for random texts, rich in what normalising and folding change."""


def span(first, last):
    return "".join(map(chr, range(first, last + 1)))


SCRIPTS = {
    "ascii": span(0, 0x7F),
    "latin": span(0xA0, 0x17F) + span(0x1E90, 0x1EFF) + span(0xFB00, 0xFB06),
    "accents": "aeouAEOUcsé<=ậơ" * 6 + span(0x300, 0x36F),
    "greek": span(0x384, 0x3CE) + span(0x1F70, 0x1FFF) + "\u0301\u0308\u0313\u0342\u0344\u0345" * 9,
    "cyrillic": span(0x400, 0x45F) + "\u0301\u0306\u0308" * 5,
    "hebrew": span(0x5B0, 0x5EA) + span(0xFB1D, 0xFB4F),
    "arabic": span(0x621, 0x669) + span(0xFDF0, 0xFDFD) + span(0xFE70, 0xFE90),
    "devanagari": span(0x900, 0x97F) + "नर\u093c\u094d" * 9,
    "bengali and tamil": span(0x995, 0x9DF) + span(0xB92, 0xBD7) + "\u09c7\u09be\u0bc6\u0bbe" * 9,
    "kannada and sinhala": "ಕක\u0cbf\u0cc2\u0cc6\u0cca\u0ccd\u0cd5\u0dca\u0dcf\u0dd9\u0ddc",
    "thai and lao": span(0xE01, 0xEDD),
    "tibetan": span(0xF40, 0xF84),
    "myanmar and khmer": span(0x1020, 0x104F) + span(0x17B0, 0x17E0),
    "hangul": "가각한글" * 9
    + span(0x1100, 0x1112)
    + span(0x1161, 0x1175)
    + span(0x11A7, 0x11C2)
    + "ㅋㅠㄳ㉮",
    "japanese": span(0x3000, 0x30FF) + "日本語\u3099\u309a" * 9,
    "half and full width": span(0xFF01, 0xFFDC) + "ﾞﾟカハ" * 20,
    "compatibility": span(0x2150, 0x2189) + span(0x3280, 0x33FF) + span(0xF900, 0xF920),
    "astral": "😀\ufe0f\u200d𝐀𝟗𐐀𠀀\U0002f800\U00011099\U000110ba\U0001d15e\U0001d165\U000e0100\ud800\udfff",
}
