"""Which of a table's columns play which role: by their usual names, or as `--columns` says."""

import re
from collections.abc import Mapping, Sequence

from lit_ope.core.errors import InputError
from lit_ope.core.names import listed, plain

Roles = dict[str, list[str]]  # a role's column names
Columns = Mapping[str, str | Sequence[str]] | str | None  # as users give them

# The first of a role's names that the table has is used.
USUAL_NAMES = {
    "episode": ("episode", "episode_id", "episode_index", "trajectory", "trajectory_id", "mdp_id", "eps_id"),
    "step": ("step", "timestep", "time_step", "sequence_number"),
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "terminal", "terminals", "terminations", "terminateds", "is_terminal"),
    "truncated": ("truncated", "timeout", "timeouts", "truncations", "truncateds"),
    "done": ("done", "dones", "is_last"),
    "start": ("episode_start", "episode_starts", "is_first"),
    "env": ("env", "env_id", "env_index", "env_idx"),
    "weight": ("sample_weight", "sample_weights", "sampling_weight", "survey_weight"),
    "propensity": ("propensity", "propensities", "propensity_score", "pscore", "action_prob", "action_probability"),
    "log_prob": ("log_prob", "log_probs", "action_log_prob", "action_logp", "infos_action_log_probs"),
    "next_obs": ("next_obs", "next_observation", "next_observations", "next_state", "new_obs"),
    "action": ("action", "actions"),
    "obs": ("obs", "observation", "observations", "state"),
    "continuous_action": (),
    "categorical": (),
    "outcomes": (),
    "minimize": (),
    "eligible": (),
    "group": (),
    "ignore": (),
    "exogenous": (),
    "time": (),
}
# What --columns can say besides names, for what a file cannot settle. An empty tuple stands for a free value.
SETTINGS = {
    "ends": ("whole", "cut", "latest"),
    "blank_reward": ("zero", "unknown"),
    "dates": ("day_first", "month_first"),
    "decimal": ("point",),
    "fillers": ("drop", "keep"),
    "time_axis": ("0", "1"),
    "pair": ("position",),
    "propensity_of": (),
    "envs": (),
    "window": (),
    "sheet": (),
}
# A column with one of these names, followed by "id", is the independent unit if its values repeat.
UNITS = (
    "user|patient|customer|client|subject|person|participant|account|member|student|employee|visitor|player|driver"
    "|household|device|machine|vehicle|store|shop|clinic|hospital|school|group|cluster"
)
GROUPS = (
    "obs",
    "next_obs",
    "action",
    "continuous_action",
    "categorical",
    "ignore",
    "exogenous",
    "outcomes",
    "minimize",
)
ROW = "row"  # as in time=row, where no column has that name
# These say more about a column, which may also have another role.
QUALITIES = ("minimize", "categorical", "exogenous", "group", "time")
# Naming one of these switches off the usual names of the other.
RIVALS = {"propensity": "log_prob", "log_prob": "propensity", "continuous_action": "action", "terminated": "done"}


def parse_columns(columns: Columns) -> Roles:
    """The user's names by role. A role given no name is switched off."""
    named: Roles = {}
    for role, names in _split(columns) if isinstance(columns, str) else (columns or {}).items():
        if (role := plain(role)) not in USUAL_NAMES | SETTINGS:
            raise InputError(f"--columns has no role `{role}`. It takes {', '.join(USUAL_NAMES | SETTINGS)}.")
        if isinstance(names, list | tuple):
            named.setdefault(role, []).extend(map(str, names))
            continue
        text = "" if names is None else str(names).strip()
        if (choices := SETTINGS.get(role)) and text not in choices:
            raise InputError(f"--columns has {role}={text}. Give {' or '.join(choices)}.")
        if role in ("window", "envs") and not (text.isdecimal() and int(text) > 0):
            raise InputError(f"--columns has {role}={text}. Give a whole number above 0.")
        if role in SETTINGS and named.get(role, [text]) != [text]:
            raise InputError(f"--columns has both {role}={named[role][0]} and {role}={text}. Give one.")
        parts = text.split("+") if role in GROUPS else [text]
        named.setdefault(role, []).extend(part.strip() for part in parts if part.strip())
    return named


def setting(named: Roles, name: str) -> str | None:
    return next(iter(named.get(name, ())), None)


def _split(text: str) -> list[tuple[str, str]]:
    items = [item.partition("=") for item in text.split(",") if item.strip()]
    if bare := [role for role, sign, _ in items if not sign]:
        raise InputError(f"--columns has `{bare[0]}` with no role. Write ROLE=NAME, as in reward=click,obs=age+city.")
    return [(role, names) for role, _, names in items]


def match_roles(names: Sequence[str], named: Roles) -> Roles:
    """The columns that fit each role, however few or many."""
    roles = {
        role: list(dict.fromkeys(name for term in terms for name in _find(names, term, role in GROUPS)))
        for role, terms in named.items()
        if role not in SETTINGS
    }
    off = {RIVALS.get(role) for role in named if named[role]}
    for role, usual in USUAL_NAMES.items():
        if role not in named:
            taken = {name for other, found in roles.items() if other not in QUALITIES for name in found}
            free = [] if role in off else [name for name in names if name not in taken]
            if role == "action":  # `actions` itself, before `action_cost` is taken for one of its dimensions
                usual = tuple(sorted(usual, key=lambda term: term not in map(plain, free)))
            roles[role] = next(filter(None, (_find_usual(free, term, role) for term in usual)), [])
    if "next_obs" not in named and not roles["next_obs"]:  # as in `state` and `state_next`
        present = set(map(plain, roles["obs"]))
        later = [name for name in roles["obs"] if plain(name) != without_next(name) in present]
        if 2 * len(later) == len(roles["obs"]):
            roles["next_obs"], roles["obs"] = later, _by_number([name for name in roles["obs"] if name not in later])
    return roles


def without_next(name: str) -> str:
    return re.sub(r"next_|_next", "", plain(name), count=1)


def assign_roles(names: Sequence[str], named: Roles) -> Roles:
    """`match_roles`, refusing names that fit no column and roles that fit too many."""
    for role, terms in named.items():
        if role in SETTINGS or (role, terms) == ("time", [ROW]):
            continue
        if missing := [term for term in terms if not _find(names, term, role in GROUPS)]:
            raise InputError(_no_such_column(role, missing[0], names))
    roles = match_roles(names, named)
    for role, found in roles.items():
        if len(found) > 1 and (role not in GROUPS or len(set(map(plain, found))) < len(found)):
            raise InputError(f"the columns {listed(found)} all fit `{role}`. Choose with --columns {role}=NAME.")
    if not roles["reward"]:
        raise InputError(f"there is no `reward` column among {listed(names)}. Name it with --columns reward=NAME.")
    results = dict.fromkeys(roles["outcomes"] + roles["minimize"])
    roles["outcomes"] = [name for name in results if name not in roles["reward"]]
    others = {*roles["outcomes"], *roles["eligible"]}
    if both := [name for name in named.get("obs", ()) if name in others and name not in roles["eligible"]]:
        raise InputError(f"--columns makes `{both[0]}` an observation and an outcome. It cannot be both.")
    roles["obs"] = [name for name in roles["obs"] if name not in others]  # a prefix may have caught them
    for role in ("categorical", "exogenous"):
        if stray := [name for name in roles[role] if name not in roles["obs"]]:
            raise InputError(f"--columns calls `{stray[0]}` {role}, but it is no observation. Add it to obs=NAME.")
    return roles


def _no_such_column(role: str, term: str, names: Sequence[str]) -> str:
    message = f"--columns {role}={term} fits no column."
    within = [name for name in names if f"_{plain(name)}_" in f"_{plain(term)}_"]
    if within and role == "reward" and re.search(r"[-\u2212\u2013/]", term):
        return f"{message} If lower is better, pass --columns reward={within[0]},minimize={within[0]}."
    if within and _symbols(term):
        message += " It takes names and not formulas, so compute that column in the file."
    return f"{message} The columns are {listed(names)}."


def _symbols(name: str) -> set[str]:
    """The characters that may change its meaning, as in -cost or !done. A dash or a dot between words does not."""
    return set(re.sub(r"[\w\s]|(?<=\w)[-.](?=\w)", "", name))


def header_fit(names: Sequence[str], named: Roles) -> tuple[bool, int, int]:
    """Higher for a line that is more likely the header than a title above it."""
    roles = match_roles(names, named)
    return bool(roles["reward"]), sum(map(len, roles.values())), len(names)


def unit_columns(names: Sequence[str], roles: Roles) -> list[str]:
    """The columns whose name says that they hold an independent unit."""
    used = {name for role, found in roles.items() if role not in ("obs", "exogenous") for name in found}
    return [name for name in names if name not in used and re.fullmatch(rf"(obs_)?({UNITS})_?id", plain(name))]


def _find(names: Sequence[str], term: str, group: bool) -> list[str]:
    """The column of that name, or for a group the fields nested in it, or else the columns with that prefix."""
    if term in names:
        return [term]
    symbols = _symbols(term.removesuffix("*") if group else term)
    same = [name for name in names if plain(name) == plain(term) and symbols <= set(name)]
    if same or not group:
        return same
    prefix = term.casefold().removesuffix("*")
    nested = [name for name in names if name.casefold().startswith(f"{prefix}.")]
    return _by_number(nested or [name for name in names if name.casefold().startswith(prefix)])


def _find_usual(names: Sequence[str], term: str, role: str) -> list[str]:
    same = [name for name in names if plain(name) == term]
    if role not in GROUPS:
        return same
    group = [name for name in names if re.fullmatch(rf"{term}(_.+|\d+)?", plain(name))]
    if role == "action":  # beside `action` or `action_0`, a column such as `action_cost` is something else
        group = same or [name for name in group if re.fullmatch(rf"{term}_?\d+", plain(name))] or group
    return _by_number(group)


def _by_number(names: list[str]) -> list[str]:
    """`obs_2` before `obs_10`. Other names keep the file's order, which is the one that the user's policy expects."""
    stems = [plain(name).rstrip("0123456789") for name in names]
    if len(set(stems)) != 1:
        return names
    return sorted(names, key=lambda name: int(plain(name).removeprefix(stems[0]) or -1))
