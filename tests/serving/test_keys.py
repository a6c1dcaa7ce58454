"""The keys file, as people write it."""

from contextlib import suppress

import pytest

from widerank.errors import InputError, UnauthorizedError
from widerank.serving.keys import Keys, Permission
from widerank.serving.settings import Settings

KEY = "0123456789abcdef"
SHOP = f'[shop]\nkey = "{KEY}"\npermissions = ["rank"]\n'
SYNC_KEY = "key#of/the+sync=="
SYNC = f'[sync]\nkey = "{SYNC_KEY}"\npermissions = ["rank", "write"]\n'


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8", **settings):
        (tmp_path / "keys.toml").write_text(text, encoding)
        return Keys(Settings(models="models", keys_file=tmp_path / "keys.toml", **settings))

    return from_text


def test_a_file_from_windows_works_beside_the_single_key(load):
    keys = load(SHOP.replace("\n", "\r\n"), "utf-8-sig", api_key="short\n")
    shop, single = keys.identify(f"bearer  {KEY}".encode()), keys.identify(b"Bearer short")
    assert (shop.name, shop.permissions) == ("shop", {Permission.RANK})
    assert (single.name, single.permissions) == ("WIDERANK_API_KEY", set(Permission))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# None yet.\n", "it has no keys"),
        (KEY, "is not valid TOML"),
        (f'{KEY} = ["rank"]', "outside any table"),
        (f'[shop]\nkey = "{KEY}"', "'shop' must have just key and permissions"),
        (SHOP.replace("rank", KEY), "unknown permission; use rank, feedback, write, inspect"),
        (SHOP.replace('"rank"', "{}"), "unknown permission"),
        (SHOP.replace(KEY, "changeme"), "a key of 'shop' is not a string of 16"),
        (SHOP.replace(KEY, KEY + " é"), "visible ASCII"),
        (SHOP.replace(f'"{KEY}"', "1234567890123456"), "is not a string"),
        (SHOP + SHOP.replace("shop", "search"), "'shop' and 'search' have the same key"),
    ],
)
def test_a_bad_file_is_explained_without_showing_a_key(load, text, message):
    with pytest.raises(InputError, match=f"keys.toml.*{message}") as raised:
        load(text)
    assert KEY not in str(raised.value)


def test_a_file_from_powershell_is_refused_with_the_remedy(load):
    with pytest.raises(InputError, match="save it as UTF-8"):
        load(SHOP, "utf-16")


def permissions(keys, key):
    """None if the key is refused."""
    with suppress(UnauthorizedError):
        return keys.identify(f"Bearer {key}".encode()).permissions


@pytest.fixture
def edit(tmp_path):
    def write(keys, text, encoding="utf-8"):
        (tmp_path / "keys.toml").write_text(text, encoding)
        for _ in range(3):
            keys.file.refresh()

    return write


@pytest.mark.parametrize(
    "revoked",
    [
        "",
        SHOP.replace(KEY, KEY[::-1]),
        SHOP.replace(KEY, f"revoked-{KEY}"),
        SHOP.replace(KEY, f"{KEY}-old"),
        SHOP.replace("key =", "# key ="),
        SHOP.replace(f'"{KEY}"', f'[]  # It was "{KEY}".'),
    ],
)
@pytest.mark.parametrize(
    ("others", "encoding"),
    [
        (SYNC + "[oops\n", "utf-8"),
        (SYNC.replace('"]', '"'), "utf-8"),
        (SYNC.replace("permissions", "permisions"), "utf-8"),
        (SYNC.replace("[sync]\n", ""), "utf-8"),
        (SYNC + "# café\n", "cp1252"),
        (SYNC, "utf-16"),
    ],
)
def test_an_edit_that_breaks_the_file_still_revokes(load, edit, revoked, others, encoding):
    keys = load(SYNC + SHOP, api_key="single")
    edit(keys, others + revoked, encoding)
    assert keys.file.problem
    assert permissions(keys, KEY) is permissions(keys, KEY[::-1]) is None
    assert permissions(keys, SYNC_KEY) == {"rank", "write"}
    assert permissions(keys, "single") == set(Permission)


@pytest.mark.parametrize(
    "text",
    [
        SHOP + SYNC,
        f'shop = {{key = "{KEY}", permissions = ["rank"]}}\n'
        f'sync = {{key = "{SYNC_KEY}", permissions = ["rank", "write"]}}\n',
    ],
)
def test_a_broken_file_takes_permissions_away_and_gives_none(load, edit, text):
    keys = load(text)
    edit(keys, text.replace('"rank", "write"', '"write", "inspect"') + "oops")
    assert (permissions(keys, KEY), permissions(keys, SYNC_KEY)) == ({"rank"}, {"write"})


@pytest.mark.parametrize("text", ["# No clients.\n", "[shop]\n", SHOP.replace(f'"{KEY}"', "[]")])
def test_the_only_key_is_revoked_and_an_empty_file_does_not_bring_it_back(load, edit, text):
    keys = load(SHOP)
    for content in (text, ""):
        edit(keys, content)
        assert permissions(keys, KEY) is None


def test_a_file_that_is_being_written_changes_nothing(load, tmp_path):
    text = SHOP + SYNC
    keys = load(text)
    for length in range(len(text) + 1):
        (tmp_path / "keys.toml").write_text(text[:length])
        keys.file.refresh()
        assert (permissions(keys, KEY), permissions(keys, SYNC_KEY)) == (
            {"rank"},
            {"rank", "write"},
        )
        assert not keys.file.problem


def test_a_file_that_is_cut_short_or_missing_keeps_the_keys_and_says_so_once(
    load, edit, tmp_path, caplog
):
    keys, file = load(SHOP), tmp_path / "keys.toml"
    for length in (0, 5, 20, None):
        caplog.clear()
        file.unlink() if length is None else file.write_text(SHOP[:length])
        for _ in range(3):
            keys.file.refresh()
        assert permissions(keys, KEY) == {"rank"}
        assert caplog.text.count("cannot load the new API keys") == 1

    edit(keys, SHOP.replace(KEY, KEY[::-1]))
    assert (permissions(keys, KEY), permissions(keys, KEY[::-1])) == (None, {"rank"})
    assert not keys.file.problem
