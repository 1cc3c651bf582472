"""Vowpal Wabbit's online logistic regression, as a script for the peers' environment.

It reads the examples, their signs and the labels' delay as JSON, and writes the scores and the CPU
seconds that they took.
"""

import json
import sys
import time

import vowpalwabbit

examples, signs, delay = json.load(sys.stdin)
start = time.process_time()
model, scores = vowpalwabbit.Workspace("--loss_function logistic -b 22 -l 0.5 --quiet"), []
for row, example in enumerate(examples):
    if row > delay:
        model.learn(f"{signs[row - delay - 1]} {examples[row - delay - 1]}")
    scores.append(model.predict(example))
json.dump([scores, time.process_time() - start], sys.stdout)
