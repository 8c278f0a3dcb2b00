from dataclasses import replace

import pyarrow as pa
import pytest

from hvacf.data.columns import normalize_column_name
from hvacf.data.dataset import ATTRIBUTES_TYPE
from hvacf.pipeline.ingest.user_columns.headers import classify_header
from hvacf.pipeline.ingest.user_columns.policy import ColumnPolicy, ColumnRule
from hvacf.pipeline.ingest.user_columns.profile import ColumnProfile
from hvacf.pipeline.ingest.user_columns.shapes import classify_values

PERSONAL_HEADERS = """name, username, surname, firstName, Last Name, first, nickname, Vorname, prénom, nom, Apellidos,
cognome, achternaam, nombre, E-Mail, emailAddress, mail, Phone Number, mobile, Telefon, téléphone, tel, address1,
Default Address City, shippingCity, town, Straße, Ort, dirección, ZIP, zipCode, billingZip, postal_code, Post Code, PLZ,
code postal, dob, dateOfBirth, birth_year, Geburtsdatum, date de naissance, signupDate, created_at, createdAt,
last_login, member_since, accountNumber, loyalty_card_no, IBAN, Kundennummer, notes, Comments, latitude, ip,
氏名, 姓, 名, ﾌﾘｶﾞﾅ, 住所1, 郵便番号, 電話番号, メールアドレス, 生年月日, 登録日, 備考"""
HARMLESS_HEADERS = """club_member_status, fashion_news_frequency, FN, Active, age, gender, style, body_type, height_in,
size, shoe_size, country, market, segment_name, email_opt_in, Accepts Email Marketing, has_phone, account_type,
last_update, ethnicity, loyalty_tier, number_of_orders, nombre de commandes, total_spent, Geschlecht,
性別, 年齢, 会員ランク"""
PERSONAL_VALUES = {
    "contact details": ["user-07@shop.example", "https://shop.example/u/7", "192.0.2.7"],
    "dates": ["1990-05-01", "2024-03-01T12:00:00Z", "01/05/1990", "1.5.90", "May 1, 1990", "1-May-90", "1990年5月1日"],
    "postcodes": ["SW1A 1AA", "K1A 0B1", "1234 AB", "１００-０００１", "12345-6789"],
    "phone or account numbers": ["+44 20 7946 0007", "(555) 555-0107", "090-0000-0007", "555.555.0107", "AC-000007"],
    "addresses": ["7 Example Street", "Beispielstraße 7", "1丁目7番"],
    "free text": ["this value has more than seven words in it"],
}
HARMLESS_VALUES = [
    "petite",
    "18-24",
    "65+",
    "34B",
    "W32 L34",
    "32/34",
    "7.5",
    "1234.56789",
    "5' 4\"",
    "PRE-CREATE",
    "0",
]
AGE_PROFILE = ColumnProfile("age", 2000, 48, 2000, {}, (2, 2), (18, 20, 63, 65), has_fractions=False)


def classify_headers(text):
    return {header.strip(): classify_header(normalize_column_name(header)) for header in text.split(",")}


def test_personal_headers_are_recognized():
    assert [header for header, kind in classify_headers(PERSONAL_HEADERS).items() if not kind] == []


def test_harmless_headers_are_not_recognized():
    assert [header for header, kind in classify_headers(HARMLESS_HEADERS).items() if kind] == []


@pytest.mark.parametrize(("expected_kind", "values"), PERSONAL_VALUES.items())
def test_personal_values_are_recognized(expected_kind, values):
    assert classify_values(pa.array(values)).to_pylist() == [expected_kind] * len(values)


def test_harmless_values_are_not_recognized():
    assert classify_values(pa.array(HARMLESS_VALUES)).to_pylist() == [None] * len(HARMLESS_VALUES)


@pytest.mark.parametrize(
    ("changes", "established_width", "expected_width"),
    [
        ({}, None, 5),
        ({"number_count": 120, "occurrence_count": 120}, None, 10),
        ({}, 10, 10),
        ({}, 100, 5),
        ({"distinct_count": 12}, None, None),
        ({"distinct_count": 12}, 5, 5),
        ({"number_quantiles": (0, 0.05, 0.95, 1), "has_fractions": True}, None, 0.1),
    ],
)
def test_bucket_width_is_round_and_stable(changes, established_width, expected_width):
    assert replace(AGE_PROFILE, **changes).choose_bucket_width(established_width) == expected_width


def test_fixed_width_integers_are_dropped_unless_header_names_amount():
    profile = replace(AGE_PROFILE, digit_range=(5, 5))
    assert "postcodes" in replace(profile, column="c7").find_drop_reason(is_established=False)
    assert replace(profile, column="income").find_drop_reason(is_established=False) is None


def test_established_column_tolerates_more_values():
    profile = replace(AGE_PROFILE, column="brand", number_count=0)
    assert profile.check_common_values([50] * 40, is_established=False) == "many distinct values"
    assert profile.check_common_values([50] * 40, is_established=True) is None


def test_policy_buckets_sorts_and_filters_values():
    rules = {"score": ColumnRule(0.1), "fit": ColumnRule(None, frozenset({"petite", "tall"}))}
    rows = [{"c7": "x"}, {"score": "0.3", "fit": "tall| rare|petite|tall"}, None, {"score": "0,47"}, {"fit": "rare"}]
    attributes = ColumnPolicy(rules).filter_attributes(pa.array(rows, ATTRIBUTES_TYPE))
    expected = [None, [("fit", "petite|tall"), ("score", "0.3")], None, [("score", "0.4")], None]
    assert attributes.to_pylist() == expected
