"""Random steps on whole loops, for random_steps.py."""


def outer_fors(s):
    return [loop for loop in s.fors if any(op.name == "scf.for" for op in loop.body)]


def foralls(s):
    return [loop for loop in s.loops if loop not in s.fors]


def unroll_and_jam(s):
    if loop := s.choose(outer_fors(s)):
        return f"transform.loop.unroll_and_jam {s.handle(loop)} {{factor = {s.random.randint(2, 3)}}}"


def coalesce(s):
    if loop := s.choose(outer_fors(s)):
        return f"transform.loop.{s.choose(['coalesce', 'coalesce', 'coalesce_nested'])} {s.handle(loop)}"


def forall_to_for(s):
    if loop := s.choose(foralls(s)):
        return f"transform.loop.forall_to_for {s.handle(loop)}"


def promote_if_one_iteration(s):
    return s.loops and f"transform.loop.promote_if_one_iteration {s.handle(s.choose(s.loops))}"


def outline(s):
    if loop := s.choose(s.loops):
        line = f'transform.loop.outline {s.handle(loop)} {{func_name = "outlined"}}'
        return line + '\napply_registered_pass "inline" to %root' * s.chance(0.3)


def foreach_match(s):
    """Tiles every op that reduces along its last loop, or that has only parallel ones."""
    if s.structured:
        (name,) = (handle[1:] for handle in s.define("transform.param.constant 0 : i64"))
        condition = s.choose(["[-1] {reduction}", "[all] {parallel}"])
        s.lines += [
            f"named_sequence @is_{name}(%op) {{ match.structured %op {{ ^bb0(%s):",
            f"match.structured.dim %s[0]\nmatch.structured.dim %s{condition}\n}}\nyield %op\n}}",
            f"named_sequence @tile_{name}(%op) {{\ntile_using_for %op tile_sizes [{s.random.randint(1, 4)}]\n}}",
        ]
        return f"foreach_match in %root @is_{name} -> @tile_{name}"


WRITERS = {unroll_and_jam: 5, coalesce: 4, forall_to_for: 2, promote_if_one_iteration: 1, outline: 2, foreach_match: 1}
