"""A list and a dict that refuse to be changed, and are read as fast as any other.

Their owner writes to them through the base class, as in `list.append(results, result)`.
"""

from typing import Any, NoReturn, TypeVar

K = TypeVar("K")
V = TypeVar("V")


def _refuse(self: object, *arguments: Any, **keywords: Any) -> NoReturn:
    raise TypeError("the history is read-only: change a copy, such as list(...) or dict(...)")


class ReadOnlyList(list[V]):
    __slots__ = ()
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ReadOnlyDict(dict[K, V]):
    __slots__ = ()
    update = setdefault = pop = popitem = clear = _refuse
    __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
