"""A model's own code, in a repository of the Hub. tests/vllm/test_code.py has one in a folder."""

import sys
from types import SimpleNamespace

from warmstart_hook.identify import remote_code


def test_the_commit_of_each_repository_with_code_counts_and_an_unknown_one_never_repeats(monkeypatch):
    def measure(commits, trusted=True):
        def cached(repository, file, revision):
            return commits.get(repository) and f"/home/{id(commits)}/snapshots/{commits[repository]}/{file}"

        monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(try_to_load_from_cache=cached))
        classes = SimpleNamespace(auto_map={"AutoConfig": "config.Config", "AutoModel": "org/code--modeling.Model"})
        return remote_code.measure([remote_code.Model("org/model", classes, None, None)] * trusted)

    first = {"org/model": "a", "org/code": "b"}
    assert measure(first) == measure(dict(first))
    assert measure({**first, "org/model": "c"}) != measure(first) != measure({**first, "org/code": "c"})
    assert measure({}) != measure({})
    assert measure(first, trusted=False) == {}
