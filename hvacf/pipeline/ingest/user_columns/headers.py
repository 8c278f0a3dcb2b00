"""Recognizes personal data by a column's header, in English, the main European languages and Japanese.

Patterns match the header's words, in lower case and without accents, joined by single spaces. A camelCase header
arrives as one word, so a stem matches anywhere, unless it is short enough to occur inside unrelated words.
"""

import re
import unicodedata

LATIN_ACCENT_PATTERN = "[\u0300-\u036f]"


def _compile_pattern(stems: str, words: str) -> re.Pattern[str]:
    """Return a pattern that finds any of `stems` anywhere, or any of `words` as a whole word.

    Both are regular expressions separated by whitespace, in which `_` is an optional space.
    """
    stem_pattern = "|".join(stems.split())
    word_pattern = "|".join(words.split())
    return re.compile(rf"{stem_pattern}|\b(?:{word_pattern})\b".replace("_", " ?"))


PERSONAL_HEADERS = {
    "names": _compile_pattern(
        r"""names?\b namen\b name_(first|last|full|kana|kanji) prenom nom_de_famille cognom apellido apelido sobrenome
        nome_completo nombre_(completo|de_pila) naam namn navn nimi\b nazwisko jmeno prijmeni furigana salutation
        氏名 名前 苗字 名字 姓 ^名$ (顧客|会員|客様|ユーザー?|担当者|宛)名 フリガナ ふりがな カナ かな ニックネーム""",
        r"^first$ ^last$ given nom nome nombres?(?!\sde?\b) imie initials nick ^login$ handle sei mei kana",
    ),
    "contact details": _compile_pattern(
        r"""e_mail courriel correo phone telefo mobile?_(n[our]|$) cellulare celular movil handy whatsapp twitter
        instagram facebook website homepage メール 電話 携帯 連絡先""",
        "mail epost tel tlf fax gsm cell portable contact kontakt contacto contatto url ip",
    ),
    "addresses": _compile_pattern(
        r"""addr adres street strasse straat house_n[our] hausn huisn direccion domicilio indirizzo endereco morada
        (?<!ethni)(?<!velo)(?<!capa)city\b town\b wohnort woonplaats ciudad cidade latitude longitude coordinate
        住所 番地 市区町村 町名 建物 所在地""",
        "rue calle rua ulica apt apartment suburb ville stadt ort citta plaats miasto county lat lng lon geo gps",
    ),
    "postcodes": _compile_pattern(
        r"post_(code|n[ur]) postal postleitzahl zip_(code|\b) pocztowy pin_code eircode 郵便 〒",
        "plz cp ^cap$ cep psc npa",
    ),
    "birth dates": _compile_pattern(
        "birth bday geburt geboorte naissance nacimiento nascita nascimento urodz fodelse 生年 誕生", "dob yob born"
    ),
    "dates": _compile_pattern(
        r"""(?<!up)(?<!candi)(?<!man)date\b signupdate \bdate(of|time|added|created|joined) timestamp datum fecha
        (created|updated|modified|joined|registered)(at|on)\b \w\sat$ anniversary last_(login|seen)
        日付 日時 [録会新成入]日""",
        r"since data\s(di|de)",
    ),
    "account numbers": _compile_pattern(
        r"""(account|acct|card|customer|member|membership|loyalty)_(id|n[or]|num|number)\b
        (tax|vat|insurance|security|licen[cs]e|national)_(id|n[or]|num|number)\b
        passport password passwort konto kundenn(r|ummer) codice_fiscale personnummer 口座 番号 マイナンバー""",
        "^account$ iban bic ssn nino nif dni cpf bsn pesel token uuid guid",
    ),
    "free text": _compile_pattern(
        r"""comment remark description message feedback free_text notes?\b bemerkung kommentar notiz opmerking
        comentario observa[cz] remarque 備考 メモ コメント 自由記述""",
        "bio biography about memo text notas? review$",
    ),
}
# `segment_name` names no person, and `email_opt_in` holds no address. Their values are still checked.
HARMLESS_HEADER = _compile_pattern(
    r"""(segment|tier|group|level|plan|status|type|category|brand|style|colou?r|size)_name$
    (store|shop|channel|country|region|market|language)_name$
    opt_(in|out) consent subscri frequency verified marketing 配信 マガジン""",
    r"^(is|has|accepts?)(?=\s) (count|type|status|preference|method)$",
)
QUANTITY_HEADER = _compile_pattern(
    """income salary spen[dt] revenue amount total value price budget balance points score einkommen umsatz revenu
    ingreso reddito 金額 年収 ポイント""",
    "ltv clv aov sales count",
)
CODE_HEADER = _compile_pattern("(code|number|nummer|コード)$", "(id|no|nr|num|key|ref)$")


def classify_header(column: str) -> str | None:
    """Return the kind of personal data that the header `column` names, such as `postcodes`, or None."""
    words = _normalize_header(column)
    if HARMLESS_HEADER.search(words):
        return None
    return next((kind for kind, pattern in PERSONAL_HEADERS.items() if pattern.search(words)), None)


def is_quantity_header(column: str) -> bool:
    """Return whether `column` names an amount, whose digits are therefore no postcode or account number."""
    return bool(QUANTITY_HEADER.search(_normalize_header(column)))


def is_code_header(column: str) -> bool:
    """Return whether `column` names an identifier, whose numbers have no order."""
    return bool(CODE_HEADER.search(_normalize_header(column)))


def _normalize_header(column: str) -> str:
    """Return the words of `column` without digits, punctuation, case or Latin accents."""
    unaccented = re.sub(LATIN_ACCENT_PATTERN, "", unicodedata.normalize("NFKD", column.casefold()))
    return " ".join(re.findall(r"[^\W\d_]+|〒", unicodedata.normalize("NFC", unaccented)))
