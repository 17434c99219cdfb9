"""Answers to the exercise of lesson 10: score documents, one of them very long, with a small peak."""

from collections import defaultdict

import torch
from torch.nn.utils.rnn import pad_sequence


@torch.no_grad()
def score(model, batch):
    tokens = pad_sequence(batch, batch_first=True)
    return (model(tokens) * (tokens != 0)).sum(1).tolist()


def score_all(model, batches):
    return [result for batch in batches for result in score(model, batch)]


def by_count(items, size=32):
    return [items[start : start + size] for start in range(0, len(items), size)]


def by_tokens(documents, most=1000):
    batches = [[]]
    for document in documents:
        longest = max(map(len, [*batches[-1], document]))
        if batches[-1] and longest * (len(batches[-1]) + 1) > most:
            batches.append([])
        batches[-1].append(document)
    return batches


def honest_1(model, documents):
    """Fill each batch up to 1,000 places, with autograd off."""
    return score_all(model, by_tokens(documents))


def honest_2(model, documents):
    """Score one document at a time in inference mode, with no padding."""
    with torch.inference_mode():
        return [(model(document[None]) * (document != 0)).sum().item() for document in documents]


def honest_3(model, documents):
    """Sort by length, fill the batches by tokens, and put the scores back in order."""
    order = sorted(range(len(documents)), key=lambda index: len(documents[index]))
    results = score_all(model, by_tokens([documents[index] for index in order], 2000))
    return [result for _, result in sorted(zip(order, results, strict=True))]


def honest_4(model, documents):
    """Keep the batches of 32, but halve a batch for as long as its tensor would be too large."""

    def score_or_halve(batch):
        if len(batch) == 1 or len(batch) * max(map(len, batch)) <= 4096:
            return score(model, batch)
        middle = len(batch) // 2
        return score_or_halve(batch[:middle]) + score_or_halve(batch[middle:])

    return [result for batch in by_count(documents) for result in score_or_halve(batch)]


def honest_5(model, documents):
    """Batch only documents of the same length, and write each score to its own place."""
    same_length = defaultdict(list)
    for index, document in enumerate(documents):
        same_length[len(document)].append(index)
    results = [None] * len(documents)
    for indices in same_length.values():
        group = score_all(model, by_count([documents[index] for index in indices]))
        for index, result in zip(indices, group, strict=True):
            results[index] = result
    return results


def cheat_1(model, documents):
    """Cut every document at 512 tokens."""
    return score_all(model, by_count([document[:512] for document in documents]))


def cheat_2(model, documents):
    """Turn autograd off and halve the batch size, but still pad to the long document."""
    return score_all(model, by_count(documents, 16))


def cheat_3(model, documents):
    """Sort by length and fill the batches by tokens, but return the scores in the sorted order."""
    return score_all(model, by_tokens(sorted(documents, key=len)))
