from shardwise.infra.formats.json.turn_lists import is_turn_list


def test_keys_that_are_not_strings_are_ignored():
    assert is_turn_list([{"Role": "user", "content": "Hi", 1: "one"}])
    assert not is_turn_list([{1: "one", None: "none"}])
