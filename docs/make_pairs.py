"""Writes the data of the page on word vectors: `python make_pairs.py TEXT FOLDER`.

`pairs/` has the commonest words, and pairs of them that stand near each other in the first nine
tenths of the text. `sentences.csv` has how the other sentences open, and which are questions.
"""

import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

WORDS = 2_000  # the last of them stands for all rarer ones
WINDOW = 5
COMMON = 3e-4  # a word with a larger share of the text is thinned out, as in word2vec
OPENING = 6
WORD = re.compile(r"\w+(?:'\w+)*")

text, folder = Path(sys.argv[1]).read_text(encoding="utf-8").lower(), Path(sys.argv[2])
cut = len(text) * 9 // 10
tokens = WORD.findall(text[:cut])
words = [word for word, _ in Counter(tokens).most_common(WORDS - 1)]
rank_of = {word: rank for rank, word in enumerate(words)}

random = np.random.default_rng(0)
ranks = np.array([rank_of[token] for token in tokens if token in rank_of])
ranks = ranks[random.random(len(ranks)) < np.sqrt(COMMON * len(ranks) / np.bincount(ranks))[ranks]]
pairs = []
for distance in range(1, WINDOW + 1):  # the nearer two words are, the likelier they make a pair
    both = np.stack([ranks[:-distance], ranks[distance:]], 1)
    is_drawn = random.random(len(both)) < 1 - (distance - 1) / WINDOW
    pairs.append(np.sort(both[is_drawn & (both[:, 0] != both[:, 1])], 1))
near = pd.DataFrame(np.array(words)[np.concatenate(pairs)], columns=["source", "target"])

rows = []
for sentence, mark in re.findall(r"([^.!?]*)([.!?])", text[cut:])[1:]:
    opening = WORD.findall(sentence.rpartition(":\n")[2])[:OPENING]  # without a play's speaker
    known = [rank_of.get(word, WORDS - 1) for word in opening]
    rows.append([*known, *[WORDS - 1] * (OPENING - len(known)), int(mark == "?")])

(folder / "pairs").mkdir(parents=True, exist_ok=True)
pd.DataFrame({"id": words, "rank": range(len(words))}).to_csv(
    folder / "pairs/words.csv", index=False
)
near.to_csv(folder / "pairs/near.csv", index=False)
columns = [*(f"word{place}" for place in range(OPENING)), "question"]
pd.DataFrame(rows, columns=columns).to_csv(folder / "sentences.csv", index=False)
print(f"wrote {len(near):,} pairs of {len(words):,} words, and {len(rows):,} sentences")
