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


@settings(max_examples=300)
@given(WESTERN)
def test_windows_1252_reads_the_same_however_short(text):
    assert read(f"é {text}".encode("cp1252")) == f"é {text}"


def test_a_guess_is_shown_and_a_key_corrects_it(capsys):
    content = "1.png,кошка\n".encode("cp1251")
    read(content, None, "data.encoding")
    assert "Windows-1252 (cp1252). If 'êîøêà' is wrong, name its encoding" in capsys.readouterr().out
    assert read(content, "windows-1251", "data.encoding") == "1.png,кошка\n"
    assert read("кошка".encode()) == "кошка"
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        ("ねこ、いぬ".encode("cp932"), None, "not a text file in a known encoding.*data.encoding="),
        (b"caf\xe9", "utf-8", "not a text file in utf-8"),
        (b"cat", "klingon", "data.encoding: 'klingon' is not an encoding"),
        (b"cat\0\ndog", None, "not a text file"),
        (bytes(64), None, "not a text file"),
    ],
)
def test_what_cannot_be_read_is_refused(content, encoding, message):
    with pytest.raises(UsageError, match=message):
        read(content, encoding, "data.encoding")
