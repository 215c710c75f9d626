"""The coherence check: does a decoder read real text as the reference does?

The reference never generates. It is teacher-forced on a decoder's reply, so one pass judges every token
and a near-tie does not spoil the tokens after it. Logits that are each within `bound` can swap two tokens
whose reference logits are up to twice that apart: that is a near-tie.
"""

from collections.abc import Iterable, Sequence

import pandas as pd

from labkit.decode.grammar.trie import Trie
from labkit.decode.verify import criteria
from labkit.decode.verify.trials import Decoders, Judge, Reference, Requests
from labkit.errors import UsageError


def check_coherence(
    decoders: Decoders,
    reference: Reference,
    prompts: Iterable[Sequence[int]],
    trie: Trie,
    names: Iterable[Sequence[int]],
    bound: float,
    new_tokens: int = 16,
) -> pd.DataFrame:
    """A row for each decoder and check. A decoder passes where `failures` is 0.

    A check with no cases has one failure and a `worst` of NaN. `names` are token sequences with no end
    token. No request is longer than the longest prompt and `new_tokens`.

    | check              | a case            | `worst`                                       | limit     |
    |--------------------|-------------------|-----------------------------------------------|-----------|
    | logits             | a position        | error in a logit                              | bound     |
    | greedy_free        | a token           | how far it trails the reference's choice      | 2 × bound |
    | greedy_constrained | a token           | the same, among the allowed tokens            | 2 × bound |
    | listed_name        | a reply           | 1 if it is not a name and then an end token   | 0         |
    | follows_prompt     | a pair of prompts | tokens shared after the replies should differ | 0         |
    | early_token        | a changed token   | error in the move of a logit                  | 2 × bound |
    | repetition         | a reply           | how far a repeat trails the reference's choice| 2 × bound |
    | isolation          | a request         | values that changed                           | 0         |
    """
    if not decoders:
        raise UsageError("The coherence check needs a decoder.")
    requests = Requests(prompts, trie, names, new_tokens)
    judge = Judge(reference, bound, requests)
    # First, while the decoders have seen nothing long that they could have kept.
    isolated = {name: criteria.isolation(requests, decoder) for name, decoder in decoders.items()}
    free = [judge.free(decoders, prompt, with_errors=True) for prompt in requests.prompts]
    constrained = [judge.constrained(decoders, prompt) for prompt in requests.prompts]
    pairs = [(free[index], judge.free(decoders, twin)) for index, twin in criteria.twins(requests.prompts)]
    moves = list(criteria.early_moves(judge))
    rows = []
    for name, decoder in decoders.items():
        own_free = [each[name] for each in free]
        own_constrained = [each[name] for each in constrained]
        outcomes = {
            "logits": criteria.logits(own_free, bound),
            "greedy_free": criteria.greedy(own_free, bound),
            "greedy_constrained": criteria.greedy(own_constrained, bound),
            "listed_name": criteria.listed_name(own_constrained, requests.names, trie.end_tokens),
            "follows_prompt": criteria.follows_prompt([(one[name], other[name]) for one, other in pairs]),
            "early_token": criteria.early_token(decoder, moves, bound),
            "repetition": criteria.repetition(own_free, bound),
            "isolation": isolated[name],
        }
        rows += [(name, check, *outcome) for check, outcome in outcomes.items()]
    return pd.DataFrame(rows, columns=["decoder", "check", *criteria.Outcome._fields])
