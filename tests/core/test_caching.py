import pickle

import numpy as np

from sparkcf.core.caching import ByOwner, LruCache


def test_the_value_that_was_used_longest_ago_is_dropped_and_none_is_pickled():
    cache = LruCache(2)
    made = []
    for key in "abacab":
        cache.get(key, lambda key=key: made.append(key))
    assert made == ["a", "b", "c", "b"]
    assert pickle.loads(pickle.dumps(cache)).get("b", lambda: "anew") == "anew"


def test_an_object_does_not_get_the_value_of_a_dead_one_with_its_id():
    values = ByOwner()
    ids = set()
    for number in range(50):
        owner = np.zeros(1)
        ids.add(id(owner))
        assert values.get(owner, lambda number=number: number) == number
        assert values.get(owner, lambda: None) == number
    assert len(ids) < 50
