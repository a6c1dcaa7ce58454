"""Reading the ids to forget from a file."""

import pytest

from widerank.errors import InputError
from widerank.signals.subjects import id_keys
from widerank_export.erasure.ids import read_ids


def test_a_file_of_ids_as_it_is_really_saved(tmp_path):
    (path := tmp_path / "ids.csv").write_bytes(
        '\ufeffUser ID\r\n"a,b"\r\n\r\n 42.0\r\né\r\n'.encode()
    )
    assert set(read_ids(["42", "c"], path)) == set(id_keys(["a,b", 42, "é", "c"]))


@pytest.mark.parametrize(
    "text",
    ["7,\n8,\n", "user_id,\n7,\n8,\n", "id,User ID\n1,7\n2,\n3,8\n", "\nuser\n7\nuser\n8\n"],
)
def test_only_the_ids_of_a_table_are_read(tmp_path, text):
    (path := tmp_path / "ids.csv").write_text(text)
    assert set(read_ids([], path)) == set(id_keys([7, 8]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,2025-01-01\n", "several columns"),
        (b"a\t2025-01-01\n", "several columns"),
        ("a\n".encode("utf-16"), "not UTF-8"),
        (b"1.23457E+17\n", "rounded"),
        (b"user_id\n", "no ids"),
        (b"Erasure requests\n\nuser_id\n7\n", "line 3 looks like a header"),
        (b"```\n7\n```\n", "code fence"),
        (b"id,user\n1,7\n", "several columns"),
        (b"ticket,user_id\n7\n", "line 2: it has fewer cells"),
    ],
)
def test_an_unclear_file_of_ids_is_refused(tmp_path, content, message):
    (tmp_path / "ids.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_ids([], tmp_path / "ids.csv")
