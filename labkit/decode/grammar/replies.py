"""The nodes of a whole reply: thinking, free text, and the calls in their style."""

from collections.abc import Mapping

from labkit.decode.grammar.builder import MAX_HINTS, Builder, Hints, States, by_next_character, edges, gap
from labkit.decode.grammar.keys import LETTERS, LETTERS_AND_DIGITS
from labkit.decode.grammar.nodes import CLOSE, END_OF_REPLY, WHITESPACE, Read, Reads
from labkit.decode.grammar.styles import END_THINK, THINK, Style
from labkit.decode.grammar.trie import FINISHED
from labkit.decode.grammar.vocabulary import END_TEXT
from labkit.decode.schema.lexeme import EVERY_CHARACTER, NOWHERE, Characters, Edges, all_but, merged

_IN_A_NAME = merged([*LETTERS_AND_DIGITS, (ord("-"), ord(".") + 1)])
_HINTED = 48  # characters
# A model that would go on in prose after its call writes all the whitespace that it may, at a pass a token.
_MAX_TRAILING_SPACE = 4


class Replies:
    """`finish` fills in the start, once the calls are built. Each call goes on at `after_call`."""

    def __init__(self, builder: Builder, style: Style, may_answer: bool) -> None:
        self._builder, self._style, self._may_answer = builder, style, may_answer
        self.after_call = builder.reserve()
        #: The nodes where a reply that stops without an end token may have been on its way to a call.
        self.undecided: set[int] = set()

    def finish(self, firsts: Mapping[str, int], may_think: bool, is_thinking: bool) -> None:
        """`firsts` has the node that follows each first key of a call, or in Python's notation each name."""
        builder = self._builder
        style = self._style
        call = self._call(firsts)
        if style.opening:
            openings, otherwise = self._between_markers(call)
        else:
            openings, otherwise = self._without_markers(call, firsts)
        usual = style.opening or ("[" if style.listed else '{"name": ')
        hints = Hints.of([usual], complete=otherwise == NOWHERE and not may_think)
        start = builder.add(gap({}, self._words(openings, otherwise)), hints)
        if may_think:
            thinking = self._free_text({END_THINK: start}, self._may_answer)
            self.undecided.add(thinking)
            first = builder.add(gap({}, self._words(openings | {THINK: thinking}, otherwise)), hints)
            start = thinking if is_thinking else first
        self._copy(start, 0)
        if is_thinking:
            self.undecided.add(0)

    def _call(self, firsts: Mapping[str, int]) -> int:
        """Builds the start of a call that must come, up to the end of its first key or its name."""
        if self._style.python:
            return self._words({name + "(": node for name, node in firsts.items()})
        return self._builder.add(Read(edges({ord("{"): self._first_key(firsts)})))

    def _first_key(self, firsts: Mapping[str, int]) -> int:
        keys = self._words(firsts, quoted=True, usual=["name"])
        return self._builder.add(gap({'"': keys}), Hints.of(['"name": '], True))

    def _before_call(self, call: int, space: str, close: int = NOWHERE) -> int:
        if self._style.python:
            usual = self._builder.hints[call]
            hints = Hints.of([space + hint.text for hint in usual.listed], usual.complete, before_copy=False)
        else:
            hints = Hints.of([space + '{"name": '], True)
        if close != NOWHERE:
            hints = hints._replace(complete=False)
        return self._builder.add(gap({"]": close}, call), hints)

    def _list(self, call: int, after: int, may_be_empty: bool = False) -> int:
        """Builds what follows the bracket of a list of calls."""
        following = self._before_call(call, " ", after if self._style.python else NOWHERE)
        hints = Hints.of(["]" + self._style.closing, ", "], True)
        self._builder.put(self.after_call, gap({",": following, "]": after}), hints)
        return self._before_call(call, "", after if may_be_empty else NOWHERE)

    def _between_markers(self, call: int) -> tuple[dict[str, int], int]:
        builder = self._builder
        style = self._style
        opening = style.opening.strip()
        closing = style.closing.strip()
        opened = builder.reserve()
        has_text = self._may_answer or style.speaks_first
        after = self._free_text({opening: opened}, may_end=True) if has_text else self._ending()
        close = builder.add(gap({}, self._words({closing: after})), Hints.of([style.closing], True))
        if style.listed:
            # An empty list is how SmolLM2 is taught to say that it needs no tool.
            first = self._list(call, close, may_be_empty=self._may_answer)
            builder.put(opened, gap({"[": first}), Hints.of(['[{"name": '], not self._may_answer))
        else:
            self._copy(self._before_call(call, style.opening.removeprefix(opening)), opened)
            self._copy(close, self.after_call)
        if not has_text:
            return {opening: opened}, NOWHERE
        before = after if self._may_answer else self._free_text({opening: opened}, may_end=False)
        return {opening: opened}, before

    def _without_markers(self, call: int, firsts: Mapping[str, int]) -> tuple[dict[str, int], int]:
        """A call is then the whole reply. It has begun with its first key, or with its name's parenthesis."""
        builder = self._builder
        style = self._style
        if style.listed:
            bracket = "["
            certain = self._list(call, self._ending())
        else:
            bracket = "{"
            certain = self._first_key({**firsts, **self._type_member(firsts, NOWHERE)})
            self._copy(self._ending(), self.after_call)
        tagged = {style.tag: builder.add(gap({bracket: certain}))} if style.tag else {}
        if not self._may_answer:
            return {bracket: certain} | tagged, NOWHERE
        text = self._free_text({}, may_end=True)
        if style.python:
            first, rest = self._unknown_name(text)
            begun = self._words({name + "(": node for name, node in firsts.items()}, rest, at_first=first)
        else:
            keys = {**firsts, **self._type_member(firsts, text)}
            begun = self._words({f'"{key}"': node for key, node in keys.items()}, text, usual=['"name"'])
        perhaps = builder.add(gap({}, begun), builder.hints[begun])
        self.undecided.add(perhaps)
        return {bracket: perhaps} | tagged, text

    def _type_member(self, firsts: Mapping[str, int], otherwise: int) -> dict[str, int]:
        """Builds what follows a first key "type", if the style has one. Other types go to `otherwise`."""
        if not self._style.typed:
            return {}
        builder = self._builder
        comma = builder.add(gap({",": self._first_key(firsts)}), Hints.of([", "], True))
        value = builder.add(gap({}, self._words({'"function"': comma}, otherwise)))
        colon = builder.add(gap({":": value}, otherwise))
        self.undecided |= {colon, value}
        return {"type": colon}

    def _unknown_name(self, text: int) -> tuple[int, int]:
        """Builds a word after `[` that is no tool's name. It is free text, unless a parenthesis calls it."""

        def node(letters: Characters, inside: int, banned: str) -> Read:
            others = all_but([*letters, *((ord(each), ord(each) + 1) for each in banned)])
            moves = [*((*span, inside) for span in letters), *((*span, text) for span in others)]
            return Read(Edges.of([*sorted(moves), (END_OF_REPLY, END_OF_REPLY + 1, FINISHED)]))

        rest = self._builder.reserve()
        self._builder.put(rest, node(_IN_A_NAME, rest, "("))
        return self._builder.add(node(LETTERS, rest, "")), rest

    def _ending(self) -> int:
        """Builds a little whitespace, and the end token."""
        targets = {END_OF_REPLY: FINISHED}
        for _ in range(_MAX_TRAILING_SPACE + 1):
            node = self._builder.add(Read(edges(targets)), Hints.of([END_TEXT], True))
            targets |= dict.fromkeys(WHITESPACE, node)
        return node

    def _free_text(self, markers: Mapping[str, int], may_end: bool) -> int:
        """Builds any text, up to one of `markers`, in which `<` comes first and never again."""
        text = self._builder.reserve()
        targets = {END_OF_REPLY: FINISHED} if may_end else {}
        if markers:
            targets[ord("<")] = self._words({marker[1:]: node for marker, node in markers.items()}, text)
            self.undecided.add(targets[ord("<")])
        return self._builder.put(text, Read(edges(targets, EVERY_CHARACTER, text)))

    def _words(
        self,
        targets: Mapping[str, int],
        otherwise: int = NOWHERE,
        *,
        at_first: int | None = None,
        quoted: bool = False,
        usual: list[str] | None = None,
    ) -> int:
        """Builds a trie. Other text goes on at `otherwise`, or at `at_first` if it differs at once."""

        def build(state: tuple[tuple[str, ...], int], number: int) -> None:
            words, at = state
            self._builder.spend(len(words) // 16)
            following = {}
            for symbol, group in by_next_character(words, at).items():
                is_whole = not quoted and len(group[0]) == at + 1
                following[symbol] = targets[group[0]] if is_whole else states.number((group, at + 1))
            if quoted and len(shortest := min(words, key=len)) == at:
                following[CLOSE] = targets[shortest]
            escape = otherwise if at or at_first is None else at_first
            node = Read(edges(following), Reads.STRING if quoted else 0, escape)
            likely = [word for word in words if word in (usual or ())] or words[: MAX_HINTS + 1]
            ending = ": " if usual else ""
            if quoted:
                ending = '": '
            texts = [word[at : at + _HINTED] + ending for word in likely]
            self._builder.put(number, node, Hints.of(texts, escape == NOWHERE, before_copy=len(likely) == 1))
            if at and otherwise != NOWHERE:
                self.undecided.add(number)

        states = States(self._builder, build)
        start = states.number((tuple(targets), 0))
        states.finish()
        return start

    def _copy(self, node: int, to: int) -> None:
        self._builder.put(to, self._builder.nodes[node], self._builder.hints.get(node))
