"""SQL fragments that say when two stored things are the same."""

# A list of texts from one JSON parameter, which binds far faster than a Python list.
TEXTS = """unnest(from_json(?::VARCHAR, '["VARCHAR"]'))"""
# The rows of every run of the dataset that is given as $dataset.
IN_DATASET = "run_id IN (SELECT run_id FROM store.runs WHERE dataset = $dataset)"


def compact(text: str) -> str:
    """JSON without the spacing and escapes that its writer chose. Other text stays as it is."""
    return f"coalesce(try(json({text}))::VARCHAR, {text})"


def subject(row: str) -> str:
    """What a label is about. An id that is reused for another command must not inherit it."""
    state = f"CASE WHEN {row}.command IS NULL THEN {compact(f'{row}.state')} END"
    return f"md5(to_json([{row}.command, {compact(f'{row}.context')}, {state}]))"


def plain(verdict: str) -> str:
    """One spelling for `ask|block` and `["Ask", "block"]`."""
    return (
        rf"""replace(regexp_replace(lower({compact(verdict)}), '[\[\]"\s]', '', 'g'), ',', '|')"""
    )


def is_about(wanted: str) -> str:
    """Whether the row `r` has the wanted subject."""
    # An equality would become a join key, and be computed for every stored row.
    return f"contains({wanted}, {subject('r')})"
