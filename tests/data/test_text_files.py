from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainkit import UsageError
from trainkit.foundations.text_files import read_text

WESTERN = st.text("abcxyz019 ,;./_-\nàçéèêñöüßÉØœ€’“”–°½", min_size=1, max_size=30)
ANY_SCRIPT = st.text("abcxyz019 ,;./_-\nкотсбака猫犬ねこ고양이γάτα😀é", max_size=30)


def read(content, *arguments):
    Path("file.txt").write_bytes(content)
    return read_text(Path("file.txt"), *arguments)


@settings(max_examples=300)
@given(WESTERN | ANY_SCRIPT, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_unicode_reads_the_same_however_short(text, encoding):
    assert read(text.encode(encoding)) == text


@settings(max_examples=300)
@given(WESTERN | ANY_SCRIPT, st.sampled_from(["utf-16-le", "utf-16-be"]))
def test_utf_16_needs_no_byte_order_mark(text, encoding):
    assert read(f"path,label\n{text}".encode(encoding)) == f"path,label\n{text}"


@pytest.mark.parametrize(("text", "encoding"), [("1.png,кошка\n", "cp1251"), ("café\n", "cp1252"), ("ねこ", "cp932")])
def test_other_encodings_are_refused_until_they_are_named(text, encoding):
    with pytest.raises(UsageError, match=r"is not text in Unicode.*data\.encoding=cp1252"):
        read(text.encode(encoding), None, "data.encoding")
    assert read(text.encode(encoding), encoding, "data.encoding") == text


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (b"caf\xe9", "utf-8", "not text in utf-8"),
        (b"cat", "klingon", "'klingon' is not an encoding"),
        (b"cat\ndog\0", "cp1252", "line 2 has a NUL"),
        (bytes(64), None, "not text"),
    ],
)
def test_what_cannot_be_read_is_refused(content, encoding, message):
    with pytest.raises(UsageError, match=message):
        read(content, encoding, "data.encoding")
