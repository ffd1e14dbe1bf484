"""The options of a command, and the `--set` rules that override them for the variables that match a pattern."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from typing import Any

from insitu_sr import _core
from insitu_sr.core.options import Options

QUALITY_KEYS = ("psnr", "ratio", "max_error", "max_relative_error")


@dataclass(frozen=True)
class Rule:
    """One `--set PATTERN:KEY=VALUE`. `text` is the argument as it was given."""

    text: str
    pattern: str
    key: str
    value: Any

    def is_exact_match(self, name: str) -> bool:
        """Return whether the pattern is the variable `name` itself."""
        return self.pattern.lstrip("/") == name.lstrip("/")

    def matches_name(self, name: str) -> bool:
        """Return whether the rule applies to the variable `name`."""
        return self.is_exact_match(name) or fnmatchcase(name.lstrip("/"), self.pattern.lstrip("/"))

    def replaces_option(self, key: str, value: Any) -> bool:
        """Return whether this rule replaces an earlier option with `key` and `value`."""
        if key == self.key:
            return bool(value != self.value)
        if self.key == "exact":
            return bool(self.value) and _adds_detail(key, value)
        if key == "exact":
            return bool(value) and _adds_detail(self.key, self.value)
        if key == "value_range":
            return self.key in QUALITY_KEYS and not (self.key == "psnr" and self.value)
        return key in QUALITY_KEYS and self.key in QUALITY_KEYS


def _adds_detail(key: str, value: Any) -> bool:
    """Return whether an option excludes `exact`, which stores only a coarse grid."""
    return key in ("psnr", "ratio", "max_relative_error") and bool(value)


def get_keywords(options: Options) -> dict[str, Any]:
    """Return the `options` that are set, as keyword arguments of `Writer` and `put`."""
    return {field.name: value for field in fields(options) if (value := getattr(options, field.name)) is not None}


def has_default_quality(options: Options) -> bool:
    """Return whether `options` leave the quality to the writer's default."""
    return not options.exact and all(getattr(options, key) is None for key in QUALITY_KEYS)


def check_options(options: Options) -> None:
    """Raise ValueError if any of `options` is invalid, or contradicts another."""
    _core.check_options(options.to_option_map())
    other_qualities = [key for key in QUALITY_KEYS if key != "psnr" and getattr(options, key) is not None]
    if options.value_range is not None and (other_qualities or options.psnr == 0 or options.exact):
        raise ValueError("value_range is the range that psnr refers to, so it needs a psnr above 0, or the default")


@dataclass(frozen=True)
class Settings:
    """The `defaults` for all variables, and the `rules` that override them, in order."""

    defaults: Options
    rules: Sequence[Rule] = ()

    def is_named(self, name: str) -> bool:
        """Return whether a rule sets the quality of the variable `name` by its exact name."""
        return any(rule.key in QUALITY_KEYS and rule.is_exact_match(name) for rule in self.rules)

    def resolve_options(self, names: Iterable[str]) -> dict[str, Options]:
        """Return the options of each variable in `names`.

        Raise ValueError for a rule that matches no name, or that later rules replace for every name that it matches.
        """
        names = list(names)
        for index, rule in enumerate(self.rules):
            self._check_rule(rule, self.rules[index + 1 :], names)
        return {name: self._apply_rules(name) for name in names}

    @staticmethod
    def _check_rule(rule: Rule, later_rules: Sequence[Rule], names: Sequence[str]) -> None:
        matching_names = list(filter(rule.matches_name, names))
        if not matching_names:
            raise ValueError(f"--set {rule.text!r} matches no variable: there are {', '.join(names)}")
        replacing_rules = [later for later in later_rules if later.replaces_option(rule.key, rule.value)]
        if all(any(later.matches_name(name) for later in replacing_rules) for name in matching_names):
            later = next(later for later in replacing_rules if later.matches_name(matching_names[0]))
            raise ValueError(
                f"--set {rule.text!r} and --set {later.text!r} contradict each other for {matching_names[0]!r}: "
                "remove one, or give the more general pattern first"
            )

    def _apply_rules(self, name: str) -> Options:
        options = self.defaults
        for rule in self.rules:
            if rule.matches_name(name):
                replaced: dict[str, Any] = {
                    key: None for key, value in get_keywords(options).items() if rule.replaces_option(key, value)
                }
                options = replace(options, **replaced | {rule.key: rule.value})
        try:
            check_options(options)
        except ValueError as error:
            raise ValueError(f"variable {name!r}: {error}") from None
        return options
