"""The Memory view: the buffers' lifetimes, or what one warp touches in one load or store of the generated kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tilefuse_nb.analysis.loop_levels import is_compute_op, loops_around
from tilefuse_nb.analysis.operand_boxes import assembled
from tilefuse_nb.analysis.registers import is_on_registers
from tilefuse_nb.costs.lifetimes import has_buffers
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.gpu import THREADS_OF, WARP, owner_of
from tilefuse_nb.ir.dialects.tensor import InsertSliceLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import window, within
from tilefuse_nb.viz.layout import FlowLayout, Frame, Panel, Ruler, centred, legend, samples
from tilefuse_nb.viz.scene import NOWHERE, VALUE, Box, Control, Label, Line, Scene, Spot, menu
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.views.buffers import draw_buffers
from tilefuse_nb.viz.views.interface import View, ViewState
from tilefuse_nb.viz.wording import ARROW, listed, shortened

if TYPE_CHECKING:
    from tilefuse_nb.backends.cuda.accesses import WarpAccess

SECTOR, LINE, BANKS, WORD = 32, 128, 32, 4  # bytes, but for the banks
_LISTED, _ROW, _LIST_WIDTH, _COLUMN = 14, 22, 330, 15
_WIDTH = WARP * _COLUMN
_GRADES = ((styles.ONCE, "near the best"), (styles.TWICE, "twice that"), (styles.OFTEN, "4 times or more"))

Addresses = Sequence[int | None]  # for each lane, in bytes; None if it is idle


def _units(addresses: Addresses, width: int, unit: int, lanes: range = range(WARP)) -> dict[int, list[int]]:
    """The aligned pieces of memory that some lanes touch, and which lanes touch each."""
    touched: dict[int, list[int]] = {}
    for lane in lanes:
        if (address := addresses[lane]) is not None:
            for piece in range(address // unit, (address + width - 1) // unit + 1):
                touched.setdefault(piece, []).append(lane)
    return dict(sorted(touched.items()))


def sectors(addresses: Addresses, width: int) -> int:
    return len(_units(addresses, width, SECTOR))


class _Word(NamedTuple):
    turn: int
    bank: int
    lanes: list[int]  # that share it, at no cost


def _turns(addresses: Addresses, width: int) -> list[list[_Word]]:
    """A bank gives one word a turn. Wide accesses go in phases of 128 bytes: 16 lanes of 8, or 8 lanes of 16."""
    phases, lanes = [], min(WARP, LINE // width)
    for first in range(0, WARP, lanes):
        queues, words = [0] * BANKS, []
        for word, sharing in _units(addresses, width, WORD, range(first, first + lanes)).items():
            words.append(_Word(queues[word % BANKS], word % BANKS, sharing))
            queues[word % BANKS] += 1
        phases += [words] * bool(words)
    return phases


def conflict(addresses: Addresses, width: int) -> int:
    """How many turns the worst bank takes. 1 is no conflict."""
    return max((word.turn + 1 for phase in _turns(addresses, width) for word in phase), default=1)


def _fewest_sectors(addresses: Addresses, width: int) -> int:
    return -(-len(_units(addresses, width, 1)) // SECTOR)


def _verdict(access: WarpAccess, warp: int) -> tuple[str, float]:
    """In words, and as a multiple of the best."""
    addresses = access.addresses(min(warp, access.warps - 1))
    if access.space == "shared":
        ways = conflict(addresses, access.width)
        return f"{ways}-way conflict" if ways > 1 else "no conflict", ways
    touched = sectors(addresses, access.width)
    return count(touched, "sector"), touched / max(_fewest_sectors(addresses, access.width), 1)


def _maker(subject: Subject, access: WarpAccess) -> str:
    op = access.op
    return f"{op.title} {ARROW} {subject.result_name(op)}" if op and is_compute_op(op) else access.text


def tensor_name(subject: Subject, access: WarpAccess) -> str:
    """As the other views call it, whatever buffer it lives in."""
    op, tensor = access.op, access.tensor
    if not op or not tensor:
        return access.name
    if isinstance(op, InsertSliceLike) and (access.is_write or tensor is not op.source):
        return subject.name(assembled(op.source))
    return subject.result_name(op, tensor.number) if tensor.op is op else subject.tensor_name(tensor)


def _describe(subject: Subject, access: WarpAccess) -> str:
    return f"{'store to' if access.is_write else 'load from'} {tensor_name(subject, access)}"


def _is_of(subject: Subject, access: WarpAccess, op: Op) -> bool:
    """Arithmetic on registers has the loads and stores of its statement. A vector's are known only by their title."""
    transfers = [each for own in subject.trace(op).accesses for each in own.by] if is_on_registers(op) else []
    return access.op in (op, *transfers) or access.text.partition(" ")[0] in [each.title for each in transfers]


def _tensor_names(state: ViewState) -> dict[int, list[str]]:
    """The kernel's accesses, the op's own first. They go by their buffers' names too."""
    subject, op, function = state.target()
    accesses = sorted(enumerate(state.history.accesses(subject, function)), key=lambda pair: pair[1].op is not op)
    return {number: [tensor_name(subject, access), access.name] for number, access in accesses}


def draw(scene: Scene, state: ViewState) -> None:
    """Left to choose, it shows the buffers of a function that has them, unless the op runs on a GPU's threads."""
    subject, choice, op = state.subject, state.choice, state.op
    function = op.enclosing(FuncOp) if op else next(iter(subject.functions), None) if subject else None
    if not subject or not function:
        raise state.unreadable or Error("the program has no function with a body")
    is_on_gpu = choice.tensor is not None or any(map(owner_of, loops_around(op) if op else ()))
    shows_buffers = has_buffers(function) and not is_on_gpu if choice.shows_buffers is None else choice.shows_buffers
    options = [("a warp's access", {"shows_buffers": False}), ("the buffers", {"shows_buffers": True})]
    scene.controls.append(menu("show", options, int(shows_buffers)))
    if shows_buffers:
        return draw_buffers(scene, subject, function, op)
    try:
        _draw_access(scene, state)
    except Error as error:  # the menu must stay
        scene.notes.append(f"No memory view here: {error.message}. {error.hint}".strip())


def _draw_access(scene: Scene, state: ViewState) -> None:
    (subject, op, function), choice = state.target(), state.choice
    if not (accesses := state.history.accesses(subject, function)):
        raise Error("its kernel neither loads nor stores")
    own = [n for n, access in enumerate(accesses) if _is_of(subject, access, op)] or range(len(accesses))
    chosen = within(choice.tensor, len(accesses), max(own, key=lambda n: _verdict(accesses[n], 0)[1]))
    access = accesses[chosen]
    warp = within(choice.warp, access.warps)
    scene.title = f"{_maker(subject, access)}: {_describe(subject, access)}"
    if access.warps > 1:
        scene.controls.append(Control("slider", "warp", warp, access.warps - 1, {"warp": VALUE}))
    _draw_list(scene, subject, accesses, chosen, warp)

    addresses, flow = access.addresses(warp), FlowLayout(scene, _LIST_WIDTH + 25)
    links = [subject.link(access.op)] if access.op else []
    pieces, memory = (_banks if access.space == "shared" else _sectors)(addresses, access.width)
    caption = f"{access.space} memory, {count(access.width, 'byte')} for each lane"
    warp_panel = Panel(f"warp {warp}: {_describe(subject, access)}", caption, [Ruler("lane", 0, 0, WARP, _WIDTH)])
    lanes, frame = flow.add([warp_panel, memory], [(0, 0), (1, 0)])
    first_lane = len(scene.spots)
    spots = []
    for lane, address in enumerate(addresses):
        rect = lanes.place([[lane, lane + 1]])
        scene.marks += [Box("empty", rect) if address is None else Box("tile", rect, _colour(lane))]
        scene.marks += centred(str(lane), rect, "tick" if address is None else "label") * (lane < 10 or lane % 2 == 0)
        held = [n for n, piece in enumerate(pieces) if lane in piece.lanes]
        says = " is idle" if address is None else f": bytes {address}:{address + access.width}, {pieces[held[0]].place}"
        spots.append(Spot(rect, f"lane {lane}{says}", lit=[first_lane + WARP + n for n in held], links=links))
    scene.add_zone("lanes", spots)
    (_decorate_banks if access.space == "shared" else _decorate_sectors)(scene, frame, addresses, access.width)
    _draw_pieces(scene, frame, pieces, first_lane)

    scene.rest = Spot(NOWHERE, f"{memory.title}: {memory.caption}")
    scene.words += [f"warp {warp}, {caption}", scene.rest.says]
    scene.words += [
        f"{_maker(subject, other)}, {_describe(subject, other)}: {_verdict(other, warp)[0]}"
        for other in accesses[:_LISTED]
    ]
    name = "conflict" if access.space == "shared" else "sectors"
    scene.facts[name] = _FACTS[name][1](addresses, access.width)
    if THREADS_OF.get(access.mapped_to) != 1:
        scene.notes.append(_chosen_by_backend(access))
    scene.notes.append("Addresses are those of the first block, at the first turn of each loop.")
    scene.notes += ["The address is read from a tensor, and is drawn as if 0 were read."] * access.is_from_data
    scene.hint = "Point at a lane to see its bytes. Click an access to draw it."


_FACTS = {"sectors": ("global", sectors), "conflict": ("shared", conflict)}
VIEW = View(draw, settings=("op", "tensor", "warp", "shows_buffers"), tensor_names=_tensor_names, warp_facts=_FACTS)


def _chosen_by_backend(access: WarpAccess) -> str:
    team = access.mapped_to or "block"
    threads = count(THREADS_OF.get(team, access.threads), "thread")
    return f"The schedule maps no threads here, so the backend chose them: {threads} for each {team}."


def _colour(lane: int) -> str:
    return styles.blend(styles.CYAN, styles.MINT, lane / (WARP - 1))


def _draw_list(scene: Scene, subject: Subject, accesses: Sequence[WarpAccess], chosen: int, warp: int) -> None:
    shown, spots, y, heading = window(len(accesses), chosen, _LISTED), [], 20, None
    part = f" {shown.start + 1} to {shown.stop} of {len(accesses)}" * (len(accesses) > _LISTED)
    scene.marks.append(Label("title", (4, 13), f"loads and stores{part}"))
    for number in shown:
        access = accesses[number]
        if _maker(subject, access) != heading:
            scene.marks.append(Label("caption", (4, y + 15), shortened(heading := _maker(subject, access), 48)))
            y += _ROW - 2
        (words, badness), rect = _verdict(access, warp), (4, y, _LIST_WIDTH, _ROW - 2)
        fill = _GRADES[(badness >= 2) + (badness >= 4)][0]
        badge = (_LIST_WIDTH - 106, y + 2, 108, _ROW - 6)
        scene.marks += [Box("node", rect), Label("text", (10, y + 14), shortened(_describe(subject, access), 32))]
        scene.marks += [Box("flat", badge, fill), *centred(words, badge), *[Box("chosen", rect)] * (number == chosen)]
        says = f"{heading}, {_describe(subject, access)} in {access.space} memory: {words}"
        spots.append(Spot(rect, says, links=[subject.link(access.op)] if access.op else [], pick={"tensor": number}))
        y += _ROW
    scene.add_zone("loads and stores", spots, chosen - shown.start)
    samples(scene, [("flat", fill, meaning) for fill, meaning in _GRADES], 4, y + 4)
    scene.add_group((0, 0, _LIST_WIDTH + 25, y + 28))


class _Piece(NamedTuple):
    """Bytes that lanes ask for, in the panel's rows and columns."""

    row: int
    start: int
    stop: int
    lanes: list[int]
    place: str


def _rows(name: str, rows: int) -> Ruler:
    return Ruler(name, 0, 0, max(rows, 1), max(rows, 1) * (24 if rows <= 8 else 14 if rows <= 16 else 9))


def _sectors(addresses: Addresses, width: int) -> tuple[list[_Piece], Panel]:
    lines, pieces = list(_units(addresses, width, LINE)), []
    for at, lanes in _units(addresses, width, width).items():
        line, start = divmod(at * width, LINE)
        pieces.append(_Piece(lines.index(line), start, start + width, lanes, f"sector {at * width // SECTOR}"))
    touched, used = sectors(addresses, width), len(_units(addresses, width, 1))
    caption = f"{used:,} of the {touched * SECTOR:,} bytes fetched are used"
    rulers = [_rows("", len(lines)), Ruler("byte of a 128-byte line", 1, 0, LINE, _WIDTH)]
    return pieces, Panel(f"{count(touched, 'sector')} of 32 bytes", caption, rulers, overhang=(70, 0))


def _decorate_sectors(scene: Scene, frame: Frame, addresses: Addresses, width: int) -> None:
    lines, touched = list(_units(addresses, width, LINE)), _units(addresses, width, SECTOR)
    for row, line in enumerate(lines):
        for start in range(0, LINE, SECTOR):
            rect = frame.place([[row, row + 1], [start, start + SECTOR]])
            is_fetched = (line * LINE + start) // SECTOR in touched
            scene.marks.append(Box("sector", rect, styles.ORANGE if is_fetched else "paper"))
        if len(lines) <= 16 or row % 4 == 0:
            beside = rect[0] + rect[2] + 5, rect[1] + rect[3] / 2 + 3.5
            scene.marks.append(Label("tick", beside, f"at {line * LINE:,}"))
    unused = [("sector", styles.ORANGE, "fetched and not used"), ("sector", "paper", "not fetched")]
    legend(scene, [("tile", _colour(WARP // 2), "bytes that a lane asks for"), *unused], frame.rect[0])


def _banks(addresses: Addresses, width: int) -> tuple[list[_Piece], Panel]:
    pieces, turns, phases = [], 0, _turns(addresses, width)
    for words in phases:
        pieces += [
            _Piece(turns + word.turn, word.bank, word.bank + 1, word.lanes, f"bank {word.bank}") for word in words
        ]
        turns += max(word.turn for word in words) + 1
    ways = conflict(addresses, width)
    title = f"{ways}-way bank conflict" if ways > 1 else "no bank conflict"
    caption = f"the warp takes {count(turns, 'turn')}" + f", where {len(phases)} would do" * (ways > 1)
    return pieces, Panel(title, caption, [_rows("turn", turns), Ruler("bank", 1, 0, BANKS, _WIDTH)])


def _decorate_banks(scene: Scene, frame: Frame, addresses: Addresses, width: int) -> None:
    x, y, _, height = frame.rect
    scene.marks += [Line("grid", [(x + n * _COLUMN, y), (x + n * _COLUMN, y + height)]) for n in range(1, BANKS)]
    meaning = "a 4-byte word, with its lane; lanes that share a word cost nothing more"
    legend(scene, [("tile", _colour(WARP // 2), meaning)], x)


def _draw_pieces(scene: Scene, frame: Frame, pieces: Sequence[_Piece], first_lane: int) -> None:
    spots = []
    for piece in pieces:
        rect = frame.place([[piece.row, piece.row + 1], [piece.start, piece.stop]])
        scene.marks += [Box("tile", rect, _colour(piece.lanes[0])), *centred(str(piece.lanes[0]), rect)]
        says = f"{piece.place}: lane{'s' * (len(piece.lanes) > 1)} {listed(piece.lanes, 8)}"
        spots.append(Spot(rect, says, lit=[first_lane + lane for lane in piece.lanes]))
    scene.add_zone("memory", spots)
