from pathlib import Path

import pytest

from tests.test_docs import PAGES, blocks


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, archive, store, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for path in (archive, store, model):
        Path(path.name).symlink_to(path)
    exec("\n".join(blocks(page, "python")), {})
    assert "Name: cot_mean" in capsys.readouterr().out
