"""The keys file, as people write it."""

import pytest

from widerank.errors import InputError, UnauthorizedError
from widerank.serving.keys import Keys, Permission
from widerank.serving.settings import Settings

KEY = "0123456789abcdef"
SHOP = f'[shop]\nkey = "{KEY}"\npermissions = ["rank"]\n'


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


def test_a_file_that_breaks_keeps_the_last_good_keys_and_says_so_once(load, tmp_path, caplog):
    keys, file, header = load(SHOP), tmp_path / "keys.toml", f"Bearer {KEY}".encode()
    for damage in (lambda: file.write_text(""), lambda: file.write_text("[shop"), file.unlink):
        caplog.clear()
        damage()
        keys.refresh()
        keys.refresh()
        assert keys.identify(header).name == "shop"
        assert caplog.text.count("keeping the last good API keys") == 1

    file.write_text(SHOP.replace(KEY, KEY[::-1]))
    keys.refresh()
    with pytest.raises(UnauthorizedError, match="wrong or has been revoked"):
        keys.identify(header)
