"""Find what each axis of a file's arrays means. What the file states decides, and a tie is refused."""

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

from neurop.errors import InputError
from neurop.io.layouts import ORDER, grid_axes, parse
from neurop.io.stored import StoredArray

_NAMES = {
    "n": "n sample samples batch trajectory run member realization case",
    "t": "t t-coordinate time times valid_time",
    "c": "c channel channels component variable",
    "z": "z z-coordinate lev level depth height",
    "y": "y y-coordinate lat latitude",
    "x": "x x-coordinate lon longitude",
}
LETTERS = {name: letter for letter, names in _NAMES.items() for name in names.split()}
# Along a trajectory, a shorter axis is more likely to be its channels than a part of its grid.
_FEWEST_POINTS = 4


class Part:
    """An input, target or given array. `marks` has the axes that the file allows for a letter."""

    def __init__(self, role: str, key: str, array: StoredArray) -> None:
        self.role, self.key, self.array, self.rank, self.layout = role, key, array, len(array.shape), ""
        names = [name.lower() for name in array.names]
        self.marks = {LETTERS[name]: {axis} for axis, name in enumerate(names) if name in LETTERS}
        if "c" not in self.marks and any(array.shape[axis] == 1 for axis in self.marks.get("z", ())):
            self.marks["c"] = self.marks.pop("z")  # A single level is no axis of the grid.
        self.timed = "t" in self.marks  # Whether the file leaves no doubt that an axis is time.
        self.is_field = sum(size > 1 for size in array.shape) > 1

    def __str__(self) -> str:
        held = f"{self.key!r}, {self.array.dtype.name} {self.array.shape}"
        return f"{self.role}: {held}, read as {self.layout} with {self.sizes(self.layout)['c']} channel(s)"

    def sizes(self, layout: str) -> dict[str, int]:
        return {"n": 1, "c": 1} | dict(zip(layout, self.array.shape, strict=True))

    def placed(self, layout: str) -> set[str]:
        return {letter for letter, axes in self.marks.items() if layout.find(letter) in axes}

    def contradicts(self, layout: str) -> bool:
        return any(self.marks.get(letter) for letter in set(layout) - self.placed(layout))


def leader(parts: list[Part], dimensions: int | None = None) -> Part:
    """The array whose axes are settled first: the simplest target, or else the simplest input field."""
    rank = {"target": 0, "input": 1, "given": 2}
    return min(
        parts, key=lambda part: (rank[part.role], not part.is_field, part.rank == dimensions, part.rank)
    )


def stacked(parts: list[Part], role: str) -> str:
    """One layout for a role's arrays. Their channels go last, unless one of them has a place for it."""
    lead, parts = leader(parts), [part for part in parts if part.role == role]
    fields = [part.layout for part in parts if grid_axes(part.layout) == grid_axes(lead.layout)]
    layout = max(fields or [lead.layout], key=len) if parts else ""
    return layout + "c" * ("c" not in layout and sum(part.sizes(part.layout)["c"] for part in parts) > 1)


@dataclass
class AxisSolver:
    """Finds the one layout for each part that agrees with the file, the options and the model."""

    what: str
    parts: list[Part]
    lead: Part
    timed: bool
    dimensions: int | None
    channels: int | None

    def solve(self, option: str | None, default: str | None) -> None:
        """Set each part's layout. `option` decides, and `default` does where the file has no objection."""
        lead, asked = self.lead, self._forms(option)
        if not asked and (usual := self._forms(default)):
            usual[lead] = [form for form in usual[lead] if not lead.contradicts(form)]
            asked = usual if usual[lead] else {}
        leads = asked[lead] if asked else self._supported()
        if not leads:
            fault = f"do not fit a {self.dimensions}-D model" if self.dimensions else "are not clear"
            examples = "ntx, nxt, ntcyx or, for one run, tx or xt" if self.timed else "nx, ncyx, nyxc or nzyx"
            advice = f"the axes {fault}; name them with --layout, such as {examples}"
            self._refuse(f"--layout {option} needs one letter for each axis" if asked else advice)
        faults: dict[tuple[str, ...], str] = {}
        for layout in leads:
            options = [[layout] if p is lead else self._beside(p, layout, asked.get(p)) for p in self.parts]
            faults |= {reading: self._conflict(reading, layout) for reading in itertools.product(*options)}
        fitting = _best((each for each in faults if not faults[each]), lambda each: "t" in each[0])
        if not fitting:
            found = "; ".join([f"read as {_spelled(each)}, {faults[each]}" for each in faults][:2])
            hint = ", or use --trajectories" * (not self.timed and lead.rank > self.parts[0].rank)
            hint += self._unusual(options, layout)
            self._refuse(f"{found or 'the axes do not match'}; name the axes with --layout{hint}")
        if fitting[1:]:
            self._refuse(f"the axes are ambiguous; choose --layout {' or '.join(map(_spelled, fitting))}")
        for part, layout in zip(self.parts, fitting[0], strict=True):
            part.layout = layout
        if option is None:
            self._refuse_other_times(_spelled(fitting[0]))
        if not asked:
            self._refuse_guesses(_spelled(fitting[0]))

    def _unusual(self, options: list[list[str]], leading: str) -> str:
        """The option that reads an input as several numbers for each sample, or as one field for all."""
        shared, lengths = re.sub("[ntc]", "", leading), self.lead.array.shape[1:]
        more = (
            [shared] * (part.rank == len(shared))
            + ["nc"] * (part.rank == 2 and part.array.shape[1] not in lengths)
            for part in self.parts
        )
        readings = itertools.product(*map(list.__add__, options, more))
        reading = next((each for each in readings if not self._conflict(each, leading)), None)
        return f"; what fits is --layout {','.join(reading)}" if reading else ""

    def _forms(self, option: str | None) -> dict[Part, list[str]]:
        """What `--layout` leaves for each part: channels may be absent, and so may an input's time."""
        layouts, forms = [] if option is None else parse(option), {}
        if len(layouts) > 2 and len(layouts) != len(self.parts):
            self._refuse(f"--layout {option!r} must be one layout, INPUT,TARGET, or one for each key")
        for index, part in enumerate(self.parts):
            if layouts and (part.role != "given" or len(layouts) == len(self.parts)):
                layout = layouts[index if len(layouts) == len(self.parts) else -(part.role == "target")]
                short = [layout, layout.replace("c", "")]
                short += [form.replace("t", "") for form in short if part.role != "target"]
                forms[part] = [form for form in dict.fromkeys(short) if len(form) == part.rank]
        return forms

    def _supported(self) -> list[str]:
        """The lead's layouts that agree best with the file. What it does not state is in the usual order."""
        lead, dimensions = self.lead, self.dimensions
        space = set().union(*(lead.marks.get(axis, ()) for axis in "zyx"))
        stated = len(grid_axes("".join(lead.marks)))

        def located(layout: str) -> bool:
            return set(grid_axes(layout)) <= lead.placed(layout)

        def possible(layout: str) -> bool:
            if ("t" in layout) != self.timed and ("t" in layout or lead.role == "target"):
                return False
            grid, placed = grid_axes(layout), lead.placed(layout)
            samples = layout[0] == "n" or "n" in placed or located(layout) if "n" in layout else "t" in placed
            time = "t" not in layout or "t" in placed or layout[:2] == "nt" or located(layout)
            return bool(grid) and time and samples and (located(layout) or "zyx"[-len(grid) :] in layout)

        def support(layout: str) -> tuple[int, bool]:
            on_grid = sum(layout[axis] in "zyx" for axis in space)
            return min(on_grid, stated) + len(lead.placed(layout) & set("ntc")), layout[0] == "n"

        layouts = _best(filter(possible, map("".join, itertools.permutations(ORDER, lead.rank))), support)
        if not dimensions and len({len(grid_axes(layout)) for layout in layouts}) > 1:
            count = len(space - {0}) if stated == 1 else stated
            ranks = {part.rank for part in self.parts if part.is_field} | {lead.rank}
            if self.timed:
                others = 1 if lead.marks.get("t") == {0} else 3  # One run, or samples, time and channels.
                dimensions = count if 0 < count == lead.rank - others else max(1, lead.rank - 2)
            else:
                dimensions = lead.rank - 1 if lead.rank <= 3 else min(ranks) - 1 if len(ranks) > 1 else count
        layouts = [layout for layout in layouts if dimensions in (None, len(grid_axes(layout)))]
        layouts = _best(layouts, lambda layout: (located(layout), not re.search("[zyx]c[zyx]", layout)))
        if not lead.marks.get("t"):
            layouts = _best(layouts, lambda layout: "t" not in layout or layout[:2] == "nt")
        # Grid axes of one length cannot be told apart, and need not be: the most usual order stands for all.
        layouts.sort(key=lambda layout: ("zyx" in layout, "yx" in layout))
        return list({re.sub("[zy]", "x", layout): layout for layout in layouts}.values())

    def _beside(self, part: Part, layout: str, asked: list[str] | None) -> list[str]:
        """The layouts of another part that are most like the lead's, by names, order and lengths."""
        sizes, grid = self.lead.sizes(layout), grid_axes(layout)
        order = layout if "t" in layout or not self.timed else "nt" + layout.replace("n", "")
        letters = LETTERS | dict(zip(map(str.lower, self.lead.array.names), layout, strict=False)) | {"": ""}
        named = [letters.get(name.lower(), "") for name in part.array.names]

        def agrees(form: str) -> bool:
            return all(letter in ("", each) for letter, each in zip(named, form, strict=False))

        def usual(form: str) -> bool:
            ordered = [axis for axis in order if axis in form and axis != "c"] == [*form.replace("c", "")]
            whole = not grid_axes(form) or "".join(axis for axis in layout if axis in grid) in form
            paired = part.role == "given" or ("n" in form) == ("n" in layout)
            # An extra axis is channels only where it cannot be time, or another grid.
            channels = grid_axes(form) and form[0] != "c" and ("t" in form or "c" in layout or not self.timed)
            return bool(ordered and whole and paired and (channels or part.sizes(form)["c"] == 1))

        def likeness(form: str) -> tuple[int, bool, int]:
            own = part.sizes(form)
            gaps = {axis: abs(own[axis] - sizes[axis]) for axis in own if axis in sizes and own[axis] > 1}
            frames = gaps.get("t", 0)
            misfits = sum(bool(gaps.get(axis)) for axis in "n" + grid)
            misfits += 2 * (frames > 1 and not grid_axes(form))  # Any length could pass for a time series.
            # A frame more or less is likelier than other channels, and those than other frames.
            return -misfits, own["n"] == sizes["n"], -2 * bool(gaps.get("c")) - min(2 * frames, 3)

        every = filter(
            agrees, map("".join, itertools.permutations(sorted({*order, "c"}, key=ORDER.index), part.rank))
        )
        forms = [*filter(agrees, asked or [])] or [*(every if named and all(named) else filter(usual, every))]
        # Layouts that differ only in axes of length 1 read alike, so the fullest stands for them.
        forms = _best(forms, likeness)
        forms.sort(key=lambda form: (len(grid_axes(form)), "n" in form, "c" in form))
        long = [size > 1 for size in part.array.shape]
        return list({tuple(itertools.compress(form, long)): form for form in forms}.values())

    def _conflict(self, reading: tuple[str, ...], leading: str) -> str:
        """Why the parts cannot be read with these layouts; empty if they can."""
        main, grid = self.lead.sizes(leading), grid_axes(leading)
        shown = " x ".join(str(main[axis]) for axis in grid)
        counts = {"input": 0, "target": 0, "given": 0}
        paired = any("n" in each for p, each in zip(self.parts, reading, strict=True) if p.role == "input")
        for part, layout in zip(self.parts, reading, strict=True):
            sizes, own = part.sizes(layout), grid_axes(layout)
            counts[part.role] += sizes["c"]
            beside = part.role == "input" and "n" not in layout and paired and not self.timed
            if sizes["n"] != main["n"] and (sizes["n"] > 1 or not (beside or part.role == "given")):
                return f"the sample counts differ: {sizes['n']} and {main['n']}"
            spread = part.role == ("given" if self.timed else "input")
            if self.timed and part.role == "input" and not own:
                return f"{part.key!r} is no state (what is not predicted is --given)"
            unequal = [sizes.get(axis, 1) for axis in grid + own if sizes.get(axis) != main.get(axis)]
            if unequal and (max(unequal) > 1 or not spread):
                return f"the grids differ: {' x '.join(str(sizes[axis]) for axis in own) or 1} and {shown}"
            if self.timed and part.role == "target" and sizes.get("t", 0) != main.get("t"):
                return "a target has no time axis, or not the same as the others"
        if min((main[axis] for axis in grid), default=1) < 2:
            return f"the grid {shown} has an axis of one point"
        if self.dimensions and len(grid) != self.dimensions:
            return f"the grid is {shown}, but the model is {self.dimensions}-D"
        if self.channels and counts["input"] != self.channels:
            return f"the model takes {self.channels} channel(s), but the input has {counts['input']}"
        if self.timed and counts["target"] not in (0, counts["input"]):
            held = f"{counts['input']} and {counts['target']}"
            return f"the channel counts along a trajectory differ: {held} (what is not predicted is --given)"
        return ""

    def _refuse_other_times(self, option: str) -> None:
        """Refuse a reading, even a model's own, that leaves the stored times unexplained."""
        lead, layout, times = self.lead, self.lead.layout, self.lead.marks.get("t")
        if times is None or not self.timed:
            return
        # An input alone may hold only the first frames.
        if "t" in layout and "t" not in lead.placed(layout) and lead.role == "target":
            self._refuse(f"the stored times do not fit; name the axes with --layout, such as {option}")
        if "t" not in layout and layout.find("n") in times:
            run = layout.replace("n", "t")
            self._refuse(f"the samples may be the frames of one run; choose --layout {option} or {run}")

    def _refuse_guesses(self, option: str) -> None:
        """Refuse the usual reading where an axis may well be something else."""
        lead, layout, first = self.lead, self.lead.layout, self.parts[0]
        grid, marked, times = grid_axes(layout), set().union(*lead.marks.values()), lead.marks.get("t")
        if "t" in layout and 0 in (times or ()) and lead.array.shape[0] != lead.sizes(layout)["t"]:
            other = layout.translate(str.maketrans("nt", "tn"))
            self._refuse(f"the stored times fit two axes; choose --layout {option} or {other}")
        if "y" not in grid and "t" not in lead.placed(layout) and layout.find("t") in lead.marks.get("y", ()):
            self._refuse(f"the axis taken for time fits the stored y; choose --layout {option} or tyx")
        if lead.timed and times and not self.timed and layout.find("n") not in times:
            self._refuse(f"by the file, axis {min(times)} is time; use --trajectories, or --layout {option}")
        for axis, (letter, size) in enumerate(zip(layout, lead.array.shape, strict=True)):
            unstated = axis not in marked and not self.dimensions
            doubtful = grid_axes("".join(lead.marks)) or (self.timed and size < _FEWEST_POINTS)
            if letter in grid and len(grid) > 1 and unstated and doubtful:
                rest = str.maketrans(grid.replace(letter, "") + letter, "zyx"[1 - len(grid) :] + "c")
                choices = layout if "c" in layout else f"{layout} or {layout.translate(rest)}"
                self._refuse(f"the axis of length {size} may be channels; choose --layout {choices}")
            if letter == "c" and unstated and "t" in layout and size >= _FEWEST_POINTS:
                rivals = [layout.replace("c", "y")] * (grid == "x")
                if not times and size > lead.sizes(layout)["t"]:
                    rivals.append(layout.translate(str.maketrans("ct", "tc")))
                if rivals:
                    self._refuse(
                        f"{size} channels are a guess; choose --layout {' or '.join([option, *rivals])}"
                    )
            extra = unstated and first.is_field and first.rank < lead.rank
            if letter == "c" and size > 1 and not self.timed and (extra or axis in (times or ())):
                self._refuse(f"an axis may be channels or time; use --layout {layout} or --trajectories")

    def _refuse(self, reason: str) -> NoReturn:
        raise InputError(f"{self.what}: {reason}")


def _best(options: Iterable[Any], score: Callable[[Any], Any]) -> list[Any]:
    scores = {option: score(option) for option in options}
    top = max(scores.values(), default=None)
    return [option for option in scores if scores[option] == top]


def _spelled(reading: tuple[str, ...]) -> str:
    return ",".join(reading if len(set(reading)) > 1 else reading[:1])
