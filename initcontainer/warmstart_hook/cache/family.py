"""What describes the cache of one compiler or kernel library."""

from __future__ import annotations


class Family:
    """`folders` are shared, and `variables` point the library at them. All paths are relative to the cache."""

    def __init__(
        self,
        name: str,
        folders: tuple[str, ...],
        variables: dict[str, str] | None = None,
        *,
        switches: tuple[str, ...] = (),
        torch_compile: bool = False,
        ranks_agree: bool = False,
        single_rank: bool = False,
        required_files: tuple[str, ...] = (),
        can_be_lent: bool = False,
        early_suffix: str = "",
    ) -> None:
        self.name = name
        self.folders = folders
        self.variables = variables or {}
        # Variables that must be 1 for the library to keep a cache at all. The hook sets those that the user has not.
        self.switches = switches
        # Whether it holds torch.compile's graphs, which a reduced cache leaves out.
        self.torch_compile = torch_compile
        # With some caches, ranks that find an entry deadlock with ranks that do not. Such a cache is shared only if
        # the engine first makes its ranks agree (`ranks_agree`), or only if it has one rank (`single_rank`).
        self.ranks_agree = ranks_agree
        self.single_rank = single_rank
        # Whether another key may borrow it. Only for a library that names each kernel by all of its inputs.
        self.can_be_lent = can_be_lent
        # A folder that lacks one of these files is half written, and would crash the library.
        self.required_files = required_files
        # Set if the engine reads this cache before the key is known, and itself checks that each file is current.
        # Files with this suffix are then restored ahead of the rest, into a folder that the cache links to.
        self.early_suffix = early_suffix
