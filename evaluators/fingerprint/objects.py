"""Follow an evaluator through the user's own code, to the values and files that it uses."""

import argparse
import ast
import datetime
import decimal
import enum
import fractions
import inspect
import json
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePath
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from evaluators.fingerprint import code, format3, incidental
from evaluators.fingerprint.arrays import array_digest, is_array
from evaluators.fingerprint.code import digest
from evaluators.fingerprint.paths import NamedPaths
from evaluators.fingerprint.record import Fingerprint, Part
from evaluators.fingerprint.source import Source, as_function, source_at, sources_of, syntax_digest
from evaluators.fingerprint.syntax import DEFINITIONS, WORKERS, called, dotted, last_name
from evaluators.redaction import is_secret
from evaluators.settings import resolve

# A script's settings often hold the search's own beside the evaluator's, and those may change.
SEARCH_KEYS = re.compile(
    r"(\w+_)?(budget|trials)|time|timeout|dir|space|fresh|keep_results|backend|progress", re.I
)
_MOST_VALUES = 2_000_000
_MOST_NAMED_KEYS = 200
_DEEPEST = 12
_READERS_OF_ALL_ATTRIBUTES = {"vars", "__dict__", "asdict", "getattr", "model_dump"}
_CONSTRUCTORS = ("__init__", "__post_init__", "__setstate__", "__new__")
_SPELT_OUT = (bytes, range, slice, complex, decimal.Decimal, fractions.Fraction, datetime.timedelta)
_DECLARATIONS = (*DEFINITIONS, ast.Import, ast.ImportFrom)
_SCALARS = (type(None), int, float, str, PurePath, datetime.date)
# The public attributes of these libraries' objects are settings and data. Other libraries' objects
# hold state that differs from process to process.
_PLAIN_LIBRARIES = ("sklearn.", "scipy.s", "torch.nn.", "torch.utils.data.", "torchvision.")
_THEIR_PRIVATE_SETTINGS = ("_modules", "_score_func", "_kwargs", "_sign", "_response_method")


def fingerprint(sources: Mapping[str, Any], folder: Path | None = None) -> Fingerprint:
    """Take the fingerprint of an evaluator that has loaded.

    Args:
        sources: The functions, references and commands of `EvaluatorSettings.sources`.
        folder: The evaluator's working directory, which is this process's by default.
    """
    whole, arrays = Fingerprint(), dict[int, tuple[object, str]]()
    for key, source in sources.items():
        if source is not None:
            walk = Walk(folder or Path.cwd(), arrays)
            walk.start(key, source)
            whole |= walk.result(key)
    return whole


def digest_of(value: object) -> str:
    """Hash any object, with the code and variables of the user's functions in it."""
    walk = Walk(Path.cwd(), {})
    walk.value("the value", value)
    part = walk.result("").parts[""]
    return digest(sorted((part.compiled | part.code).items()), sorted(part.values.items()))


def number_digest(number: float | None) -> str:
    """Hash a number without its last digits, which may depend on the machine."""
    return digest(f"{number:.12g}" if isinstance(number, float) else str(number))


@dataclass(frozen=True)
class _Variable:
    name: str
    value: Any
    holder: object = None
    """This is the namespace, object or mapping that has the variable."""
    chains: tuple[str, ...] = ()
    """The source spells the variable in these ways, as `Incidental` does."""
    home: tuple[Source, ...] = ()
    """The chains are meant in these files."""
    depth: int = 0

    def part(self, end: str, value: object) -> "_Variable":
        chains = tuple(chain + end for chain in self.chains)
        return _Variable(self.name + end, value, self.value, chains, self.home, self.depth + 1)


class Walk:
    """A walk visits all code and values that an evaluator reaches, and hashes each.

    Libraries count by name alone, and so does what the program itself changes as it runs.
    """

    def __init__(
        self, folder: Path, arrays: dict[int, tuple[object, str]], scope: str = ""
    ) -> None:
        """`scope` names the function whose own variables stand among the globals, if any."""
        self._scope = scope
        self._folder = Path(os.path.abspath(folder))
        self._arrays = arrays
        self._paths = NamedPaths(self._folder)
        self._code: dict[str, set[str]] = defaultdict(set)
        self._compiled: dict[str, set[str]] = defaultdict(set)
        self._format3: dict[str, set[str]] = defaultdict(set)
        self._found: list[tuple[_Variable, str]] = []
        self._seen: dict[int, object] = {}  # holding them keeps their ids from being reused
        self._homes: dict[int, tuple[Source, ...]] = {}
        self._waiting: deque[_Variable] = deque()
        self._unmentioned: list[_Variable] = []
        self._mentioned: set[str] = set()
        self._parameters: set[str] = set()
        self._changes: list[tuple[FunctionType, dict[str, Any], tuple[str, ...]]] = []
        self._rebound: set[tuple[int, str]] = set()
        self._traced: set[tuple[str, str]] = set()
        self._arguments: dict[str, Any] = {}
        self._own_packages = set(code.SCRIPT_MODULES)
        self._left = _MOST_VALUES
        self._script = tuple(sources_of(vars(sys.modules["__main__"])))
        self._script = tuple(s for s in self._script if not code.is_library(s.filename))

    def start(self, key: str, source: Any) -> None:
        if isinstance(source, list):
            self._paths.command(source)
            return
        if isinstance(source, str):
            self._own_packages.add(source.rpartition(":")[0].partition(".")[0])
        function = resolve(source)
        self._mentioned.add(getattr(function, "__name__", ""))
        self.value(f"the {key}", function)

    def value(self, name: str, value: object) -> None:
        self._waiting.append(_Variable(name, value))

    def statements(
        self, name: str, body: list[ast.stmt], namespace: dict[str, Any], source: Source
    ) -> None:
        """Code outside any function counts, with the variables that it uses."""
        self._code[name].add(syntax_digest(body))
        self._paths.reached += body
        with suppress(SyntaxError, ValueError):
            self._uses_of(as_function(body, namespace), (source,))

    def result(self, key: str) -> Fingerprint:
        while self._waiting:
            while self._waiting:
                with suppress(Exception):  # the user's objects may do anything when looked at
                    self._visit(self._waiting.popleft())
            self._take_mentioned_attributes()
        self._paths.run_scripts()
        for name in self._paths.environment:
            self._found.append((_Variable(f"${name}", os.environ.get(name, "")), ""))
        values = self._values()
        with_source = {name: found for name, found in self._code.items() if "" not in found}
        part = Part(_merged(with_source) | self._paths.scripts, _merged(self._compiled), values)
        old = {name: min(found) for name, found in self._format3.items() if len(found) == 1}
        scripts = tuple(sorted(self._paths.scripts))
        places, stamp = self._paths.data(), self._paths.stamp()
        return Fingerprint({key: part}, places, scripts, stamp, old | self._paths.format3)

    def _values(self) -> dict[str, str]:
        changed, values = self._changed(), defaultdict[str, set[str]](set)
        for variable, found in self._found:
            value, label = variable.value, last_name(variable.name)
            is_changed = id(value) in changed and not isinstance(value, (*_SCALARS, tuple))
            is_changed |= id(variable.holder) in changed and _is_table(variable.holder)
            is_changed |= (id(variable.holder), label) in self._rebound and not is_array(value)
            if is_changed:
                changed.add(id(value))
                continue
            if isinstance(value, str | PurePath):
                self._paths.hold(variable.name, label, str(value))
                is_place = self._paths.counts_by_content(label, value)
                found = "" if is_place else self._digest(variable, value, 0)
            values[variable.name].add(found)
            if found and (old := format3.of_value(value)):
                self._format3[f"={variable.name}"].add(old)
        return {name: "" if "" in values[name] else one for name, one in _merged(values).items()}

    def _changed(self) -> set[int]:
        """Return the ids of the objects that the code changes. Its attributes join `_rebound`."""
        changed = set()
        for function, variables, (root, *path) in self._changes:
            name, owner = function.__name__, function.__qualname__.rpartition(".")[0]
            starts = [given[root] for given in (variables, self._arguments) if root in given]
            is_called = name in self._mentioned or name.startswith("__") or name == "forward"
            if root == "self" and not starts and is_called and name not in _CONSTRUCTORS:
                starts = [
                    held
                    for held in self._seen.values()
                    if any(kind.__qualname__ == owner for kind in type(held).__mro__)
                ]
            for target in starts:
                with suppress(Exception):
                    for step in path:
                        holder = vars(target) if isinstance(target, ModuleType) else target
                        is_table = isinstance(holder, dict)
                        target = holder.get(step) if is_table else getattr(holder, step, None)
                    if path:
                        self._rebound.add((id(holder), path[-1]))
                    if not isinstance(target, ModuleType):
                        changed.add(id(target))
        return changed

    def _take_mentioned_attributes(self) -> None:
        """Of a module or an object of settings, only what the code names can matter."""
        reads_all = not _READERS_OF_ALL_ATTRIBUTES.isdisjoint(self._mentioned)
        unmentioned, self._unmentioned = self._unmentioned, []
        for variable in unmentioned:
            label = last_name(variable.name)
            is_plain = not label.startswith("_") and not SEARCH_KEYS.fullmatch(label)
            is_read = reads_all and is_plain and not _is_namespace(variable.holder)
            is_argument = label in self._parameters and variable.name.endswith("]")  # as by `**`
            is_used = label in self._mentioned or is_read or is_argument
            (self._waiting if is_used else self._unmentioned).append(variable)

    def _visit(self, variable: _Variable) -> None:
        value, label = variable.value, last_name(variable.name)
        is_scalar = isinstance(value, _SCALARS)
        is_table = _is_table(value) and variable.depth < _DEEPEST
        is_private = WORKERS.search(label) or (isinstance(value, str) and _is_secret(label, value))
        if (is_scalar and is_private) or label.startswith("__"):
            return
        if is_scalar and self._is_marked(variable, "limits"):
            return
        if is_scalar and self._is_marked(variable, "momentary"):
            self._paths.hold(variable.name, label, str(value), is_momentary=True)
            self._count_what_sets(variable)
        elif self._is_marked(variable, "drawn") and (is_scalar or _is_data(value, variable)):
            self._count_what_sets(variable)
            for source in variable.home:
                local = (chain for chain in variable.chains if ":" in chain or chain[0] == "=")
                self._count_origins(local, source)
        elif is_table:
            self._found.append((variable, digest(sorted(filter(_is_setting, value)))))
            for key, item in value.items():
                queue = self._waiting if _is_setting(key) else self._unmentioned
                queue.append(variable.part(f"[{key!r}]", item))
        else:
            self._found.append((variable, self._digest(variable, value, 0)))

    def _is_marked(self, variable: _Variable, kind: str) -> bool:
        is_attribute = variable.name.endswith(f".{last_name(variable.name)}")
        anywhere = [f".{last_name(variable.name)}"] if is_attribute else []
        anywhere += [chain for chain in variable.chains if chain[0] == "=" or "." in chain]
        looks = [(s, variable.chains) for s in variable.home]
        looks += [(s, tuple(anywhere)) for s in (*self._script, *self._paths.sources.values())]
        is_named = any(not getattr(s.incidental, kind).isdisjoint(chains) for s, chains in looks)
        return is_named or id(variable.value) in self._passed_on.get(kind, ())

    @cached_property
    def _passed_on(self) -> dict[str, set[int]]:
        """This has the script's incidental texts and numbers, by whatever name they arrive."""
        script = vars(sys.modules["__main__"])
        return {
            kind: {
                id(value)
                for source in self._script
                for value in map(script.get, getattr(source.incidental, kind))
                if isinstance(value, str | int | float)
                and len(str(value)) > 4
                and not str(value).isalpha()
            }
            for kind in ("momentary", "drawn")
        }

    def _count_what_sets(self, variable: _Variable) -> None:
        """Where a global's value cannot count, the statements that make it do."""
        namespace, name = variable.holder, last_name(variable.name)
        # A worker's copy of the script's variables has no spec, and the script may be edited.
        if not isinstance(namespace, dict) or "__spec__" not in namespace:
            return
        for source in (s for s in variable.home if s.filename == namespace.get("__file__")):
            body = [s for s in source.setting(name) if not isinstance(s, _DECLARATIONS)]
            if body and (source.filename, name) not in self._traced:
                self._traced.add((source.filename, name))
                self.statements(f"what sets {name}", body, namespace, source)

    def _count_origins(self, chains: Iterable[str], source: Source) -> None:
        """Where a function's own variable is drawn, count the expressions that it is made from.

        Their variables count by value while that function is running, and are traced otherwise.
        """
        for chain in chains:
            if (source.filename, chain) in self._traced:
                continue
            self._traced.add((source.filename, chain))
            module = self._namespace_of(source)
            for scope, value in source.incidental.origins.get(chain, ()) if module else ():
                running = code.locals_of_running(scope.rstrip(":"), source.filename)
                statement = ast.Expr(ast.Tuple([value], ast.Load()))  # a bare text is a docstring
                outer, self._scope = self._scope, scope.rstrip(":")
                namespace = module | running if running else module
                self.statements(f"what sets {chain}", [statement], namespace, source)
                self._scope = outer
                names = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)}
                self._count_origins((scope + n for n in names - running.keys() if scope), source)

    def _namespace_of(self, source: Source) -> dict[str, Any]:
        """Return a file's globals, or nothing where a worker has only a copy of some of them."""
        for known in (*self._seen.values(), vars(sys.modules["__main__"])):
            if isinstance(known, dict) and known.get("__file__") == source.filename:
                return known if "__spec__" in known else {}
        return {}

    def _digest(self, variable: _Variable, value: Any, depth: int) -> str:
        self._left -= 1
        if isinstance(value, enum.Enum):
            return digest(value.name, self._digest(variable, value.value, depth + 1))
        if value is None or isinstance(value, int | float | datetime.date):
            if incidental.is_of_this_process(value, variable.name):
                return ""
            return digest(str(value)) if isinstance(value, datetime.date) else number_digest(value)
        if isinstance(value, str | PurePath):
            return self._text(variable, str(value), depth)
        if isinstance(value, (*_SPELT_OUT, re.Pattern)):
            return digest(getattr(value, "pattern", value))
        if self._left < 0 or depth + variable.depth > 2 * _DEEPEST:
            return ""
        if is_array(value):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = (value, array_digest(value))
            return self._arrays[id(value)][1]
        if isinstance(value, dict | list | tuple | set | frozenset | deque):
            return self._collection(variable, value, depth + 1)
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self._follow(replace(variable, value=value))
        named = value if callable(value) and hasattr(value, "__name__") else type(value)
        if isinstance(value, ModuleType):
            return "" if self._is_own(value.__name__) else digest(value.__name__)
        module = str(getattr(named, "__module__", "") or "")
        is_library = module in sys.modules and not self._is_own(module)
        package = module.partition(".")[0].lstrip("_") if is_library else ""
        return digest(named.__name__, "" if package in sys.stdlib_module_names else package)

    def _text(self, variable: _Variable, text: str, depth: int) -> str:
        if depth and re.search(r"[/.]", text):
            name = f"{variable.name} {os.path.basename(text)}"
            self._paths.hold(name, last_name(variable.name), text)
        text = text.replace(f"{self._folder}{os.sep}", "")
        return digest(incidental.without_machine_or_time(text))

    def _collection(self, variable: _Variable, value: Any, depth: int) -> str:
        def digests(items: Iterable[object]) -> list[str]:
            return [self._digest(variable, item, depth) for item in items]

        if len(value) > _MOST_NAMED_KEYS:
            with suppress(TypeError, ValueError):  # plain data is read a hundred times as fast so
                plain = sorted(value) if isinstance(value, set | frozenset) else value
                text = json.dumps(plain, sort_keys=True)
                return digest(text.replace(f"{self._folder}{os.sep}", ""))
        if isinstance(value, list | tuple | deque):
            return digest(digests(value))
        return digest(sorted(digests(value.items() if isinstance(value, dict) else value)))

    def _follow(self, variable: _Variable) -> None:
        value = variable.value
        if isinstance(value, partial):
            self._partial(variable, value)
        elif isinstance(value, MethodType):
            self._waiting.append(_Variable(variable.name, value.__func__))
            self._waiting.append(_Variable("self", value.__self__))
        elif isinstance(value, FunctionType):
            self._function(variable.name, value)
        elif isinstance(value, ModuleType):
            if self._is_own(value.__name__):
                self._unmentioned += self._attributes_of(value)
        elif isinstance(value, type):
            self._class(value)
        else:
            self._instance(variable)

    def _partial(self, variable: _Variable, bound: partial[Any]) -> None:
        self._waiting.append(_Variable(variable.name, bound.func))
        self._mentioned.add(getattr(bound.func, "__name__", ""))
        arguments = {f"number {at}": value for at, value in enumerate(bound.args, 1)}
        with suppress(TypeError, ValueError):
            arguments = inspect.signature(bound.func).bind_partial(*bound.args).arguments
        self._arguments |= (arguments := arguments | bound.keywords)
        names = sorted(filter(_is_setting, arguments))
        self._waiting.append(_Variable("the partial's arguments", names))
        for name, value in arguments.items():
            chains = (f"={name}", f"{getattr(bound.func, '__name__', '')}:{name}")
            self._waiting.append(
                _Variable(f"the argument {name}", value, bound, chains, self._script)
            )

    def _function(self, name: str, function: FunctionType) -> None:
        compiled, package = function.__code__, str(function.__module__).partition(".")[0]
        if package not in self._own_packages and code.is_library(compiled.co_filename):
            held = code.bound_to(function)  # as a decorator holds the user's function
            wrapped = (held.get(variable) for variable in compiled.co_freevars)
            self._waiting += [_Variable(name, inner) for inner in wrapped if callable(inner)]
            return
        source = source_at(compiled.co_filename)
        definition = source.definition_of(compiled) if source else None
        self._code[compiled.co_qualname].add(syntax_digest(definition) if definition else "")
        self._compiled[compiled.co_qualname].add(code.compiled_digest(compiled))
        self._format3[compiled.co_qualname].add(format3.of_function(compiled))
        self._paths.reached += [definition] if definition else []
        self._uses_of(function, (source,) if source and definition else ())

    def _uses_of(self, function: FunctionType, own: tuple[Source, ...]) -> None:
        compiled, namespace = function.__code__, function.__globals__
        home = tuple(dict.fromkeys([*own, *self._home(namespace)]))
        self._paths.sources |= {source.filename: source for source in own}
        outer, bound = code.globals_of(function), code.bound_to(function)
        count = compiled.co_argcount + compiled.co_kwonlyargcount
        self._parameters.update(compiled.co_varnames[:count])
        scope = compiled.co_qualname.partition(".")[0]
        self._waiting += [self._global(name, name, namespace, home) for name in outer]
        cells = dict(zip(compiled.co_freevars, function.__closure__ or (), strict=True))
        self._waiting += [
            _Variable(name, value, cells.get(name, function), (f"{scope}:{name}",), home)
            for name, value in bound.items()
        ]
        for name in code.rebound_by(function):
            self._rebound.add((id(cells.get(name, namespace)), name))
            self._count_what_sets(_Variable(name, None, cells.get(name, namespace), (), home))
        self._changes += [(function, outer | bound, path) for path in code.changed_by(function)]
        for root, *path in code.changed_by(function):
            if root in outer and isinstance(outer[root], dict | list | set) and not path:
                self._count_what_sets(_Variable(root, None, namespace, (), home))
        for owner, name in code.attributes_of(function):
            module = outer.get(owner)
            is_ours = owner in ("job", "trial")
            if not (
                is_ours or (isinstance(module, ModuleType) and not self._is_own(module.__name__))
            ):
                self._mentioned.add(name)
        for inner in code.nested(compiled):
            self._mentioned |= _READERS_OF_ALL_ATTRIBUTES.intersection(inner.co_names)
            reads_environment = not {"environ", "getenv"}.isdisjoint(inner.co_names)
            for text in set(_texts_in(inner.co_consts)) - {function.__doc__}:
                self._mentioned.add(text)
                self._paths.mention(text)
                is_variable = reads_environment and text.isidentifier() and text.isupper()
                if is_variable and not incidental.is_no_setting(text):
                    self._paths.environment.add(text)
        for name in code.imports_of(function):
            self._paths.imported(name, Path(home[0].filename if home else "").parent)
            if name in sys.modules and self._is_own(name):
                attributes = self._attributes_of(sys.modules[name])
                self._unmentioned += [a for a in attributes if isinstance(a.value, _SCALARS)]

    def _home(self, namespace: dict[str, Any]) -> tuple[Source, ...]:
        """Return a module's sources. What importing it does, such as seeding, counts once."""
        if id(namespace) not in self._homes:
            self._seen[id(namespace)] = namespace
            self._homes[id(namespace)] = home = tuple(sources_of(namespace))
            for source in home if namespace.get("__name__") not in code.SCRIPT_MODULES else ():
                name = f"the top level of {os.path.basename(source.filename)}"
                self._code[name].add(syntax_digest(source.effects()))
                self._paths.sources[source.filename] = source
                for effect in source.effects():
                    if re.search("seed|^set_", called(getattr(effect, "value", effect))):
                        self.statements(name, [effect], namespace, source)
        return self._homes[id(namespace)]

    def _global(
        self, name: str, key: str, namespace: dict[str, Any], home: tuple[Source, ...]
    ) -> _Variable:
        """Describe a global. One that was imported by name is traced to the module that made it."""
        value = namespace[key]
        for statement in (found for source in home for found in source.setting(key)):
            if isinstance(statement, ast.ImportFrom) and not statement.level:
                module = sys.modules.get(statement.module or "")
                is_held = module is not None and vars(module).get(key, self) is value
                if module and is_held and self._is_own(module.__name__):
                    home = (*home, *self._home(vars(module)))
                    namespace = vars(module)
                    break
        chains = (key, f"{str(namespace.get('__name__')).rpartition('.')[2]}.{key}")
        return _Variable(name, value, namespace, (*chains, f"{self._scope}:{key}"), home)

    def _attributes_of(self, module: ModuleType) -> list[_Variable]:
        namespace = vars(module)
        home = self._home(namespace)
        self._paths.sources |= {source.filename: source for source in home}
        return [self._global(f"{module.__name__}.{k}", k, namespace, home) for k in list(namespace)]

    def _class(self, kind: type) -> None:
        if self._is_own(kind.__module__):
            bases = [base.__name__ for base in kind.__bases__]
            self._waiting.append(_Variable(f"the bases of {kind.__name__}", bases))
        for owner in (owner for owner in kind.__mro__ if self._is_own(owner.__module__)):
            self._unmentioned += self._hidden_defaults(owner)
            for name, member in vars(owner).items():
                for inner in ("__func__", "fget", "func", "__wrapped__"):
                    member = (
                        member if isinstance(member, partial) else getattr(member, inner, member)
                    )
                chain, home = f"{owner.__name__}:{name}", self._home_of_class(owner)
                variable = _Variable(f"{owner.__name__}.{name}", member, owner, (chain,), home)
                if not isinstance(member, FunctionType):
                    self._unmentioned.append(variable)
                elif not (_is_generated(member) or _starts_a_search(member)):
                    self._seen[id(member)] = member
                    self._function(variable.name, member)

    def _hidden_defaults(self, kind: type) -> list[_Variable]:
        """Return the defaults that a model, a named tuple or a factory keeps out of the class."""
        return [
            _Variable(f"{kind.__name__}.{name}", syntax_digest(field.value).encode(), kind)
            for source in self._home_of_class(kind)
            for definition in source.setting(kind.__name__)
            if isinstance(definition, ast.ClassDef)
            for field in definition.body
            if isinstance(field, ast.AnnAssign) and field.value
            for name in [dotted(field.target)]
            if (name not in vars(kind) or issubclass(kind, tuple)) and _is_setting(name)
        ]

    def _home_of_class(self, kind: type) -> tuple[Source, ...]:
        module = sys.modules.get(kind.__module__)
        return self._home(vars(module)) if module else ()

    def _instance(self, variable: _Variable) -> None:
        value = variable.value
        kind, attributes = type(value), dict(getattr(value, "__dict__", {}))
        for slot in getattr(kind, "__slots__", ()):
            attributes[slot] = getattr(value, slot, None)
        if id(kind) not in self._seen:
            self._seen[id(kind)] = kind
            self._class(kind)
        is_own = self._is_own(kind.__module__)
        if is_own:
            chains = (*variable.chains, *(f"{k.__name__}:self" for k in kind.__mro__))
            home = (*variable.home, *self._home_of_class(kind))
            variable = replace(variable, chains=chains, home=home)
        is_plain = hasattr(kind, "get_params") or any(
            f"{base.__module__}.".startswith(_PLAIN_LIBRARIES) for base in kind.__mro__
        )
        for name, held in attributes.items():
            is_setting = not (name.startswith("_") or name.endswith("_") or name == "training")
            part = variable.part(f".{name}", held)
            if is_plain and (is_setting or name in _THEIR_PRIVATE_SETTINGS):
                self._waiting.append(part)
            elif is_own or isinstance(value, argparse.Namespace | SimpleNamespace):
                self._unmentioned.append(part)
            elif callable(value) and callable(held):
                self._waiting.append(_Variable(variable.name, held, depth=variable.depth + 1))
        is_settings = isinstance(value, argparse.Namespace | SimpleNamespace)
        if not is_settings and (is_plain or not is_own) and not kind.__module__.startswith("evo."):
            self._count_what_sets(variable)

    def _is_own(self, module: str) -> bool:
        if module.partition(".")[0] in self._own_packages or module not in sys.modules:
            return True
        found = vars(sys.modules[module])
        filename = found.get("__file__") or next(iter(found.get("__path__", ())), None)
        return filename is not None and not code.is_library(filename)


def _texts_in(constants: Iterable[object]) -> Iterable[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple):
            yield from _texts_in(constant)


def _is_namespace(holder: object) -> bool:
    return isinstance(holder, dict) and "__builtins__" in holder


def _is_table(value: Any) -> bool:
    """Whether a value holds settings by name, of which each counts on its own."""
    is_mapping = isinstance(value, Mapping) and value is not os.environ
    return is_mapping and len(value) <= _MOST_NAMED_KEYS and all(type(k) is str for k in value)


def _is_data(value: object, variable: _Variable) -> bool:
    """Whether a value is neither code, nor settings of which only some are drawn."""
    marked = (chain for source in variable.home for chain in source.incidental.drawn)
    leads = tuple(chain + mark for chain in variable.chains for mark in ".[")
    has_marked_parts = any(chain.startswith(leads) for chain in marked)
    is_settings = _is_table(value) or (hasattr(value, "__dict__") and not hasattr(value, "__len__"))
    return not callable(value) and not (is_settings and has_marked_parts)


def _is_setting(key: str) -> bool:
    return not (SEARCH_KEYS.fullmatch(key) or WORKERS.search(key))


def _is_secret(label: str, value: str) -> bool:
    """The value decides too, as `PAD_TOKEN = "[PAD]"` is a setting."""
    is_named_so = label.lower() != "key" and bool(incidental.SECRET.search(label))
    return is_named_so and is_secret(label, value)


def _is_generated(method: FunctionType) -> bool:
    """Whether a method is generated, as a dataclass's are, and so depends on Python's version."""
    filename, name = method.__code__.co_filename, method.__code__.co_qualname
    return "__create_fn__" in name or code.is_library(filename) or name.endswith("__annotate__")


def _starts_a_search(method: FunctionType) -> bool:
    names = set(method.__code__.co_names)
    return bool({"Study", "search_async"} & names) or {"evo", "search"} <= names


def _merged(found: Mapping[str, set[str]]) -> dict[str, str]:
    return {
        name: min(digests) if len(digests) == 1 else digest(sorted(digests))
        for name, digests in found.items()
    }
