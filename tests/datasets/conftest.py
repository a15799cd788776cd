import json

import pytest

import sparring


class Desk:
    """Runs datasets in this process, in a temporary project."""

    def __init__(self, root):
        self.root = root

    def write(self, rows, name="rows.jsonl"):
        (self.root / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return self.root / name

    def simulate(self, rows, target, **options):
        path = self.write(rows) if isinstance(rows, list) else rows
        return sparring.simulate(path, target, root=self.root, quiet=True, **options)

    def grade(self, source="latest", **options):
        source = self.write(source, "chats.jsonl") if isinstance(source, list) else source
        return sparring.grade(source, root=self.root, quiet=True, **options)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def judge():
    """Gives the best answer, unless the request holds the word WRONG. As a user, it speaks once."""

    def answer(schema, good):
        fields = schema["properties"]
        if "answer" not in fields:
            return {key: answer(inner, good) for key, inner in fields.items()}
        options = fields["answer"].get("enum", [False, True])
        return {"reason": "So it seems.", "answer": options[-1 if good else 0]}

    async def judge(request):
        judge.requests.append(request)
        if request.role == "simulator":
            status = "gave_up" if "hopeless" in request.instructions else "goal_met"
            return {"reason": "Enough.", "message": "refund", "status": status}
        return answer(request.schema, "WRONG" not in request.prompt)

    judge.requests = []
    return judge
