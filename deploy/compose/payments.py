"""Print made-up payments as JSON Lines, without end. The fraud changes every 150,000 rows."""

import json
from itertools import count
from uuid import uuid4

from imbframe.cli.demo.payments import METHODS, payments

for seed in count():
    for records in payments(150_000 * len(METHODS), seed=seed):
        for record in records:
            # Labels are joined by id, so none may come again, even after a restart.
            print(json.dumps(record | {"id": uuid4().hex}))
