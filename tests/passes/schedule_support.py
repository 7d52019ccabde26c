"""Running short scripts, and reading loop nests from text with none of the project's code."""

import re

import tilefuse_nb as tfn

TIDY = ("--canonicalize", "--cse", "--canonicalize", "--mlir-print-local-scope")
RUN_SCRIPT = ("--transform-interpreter", "--test-transform-dialect-erase-schedule")
_WORK = re.compile(
    r"( *)(?:%.*? = )?(scf\.(?:forall|for|if) |linalg\.(?!yield|index)\w+|tensor\.pad|bufferization\.\w+)"
)


def expand(script):
    """`;` ends a line, and `$mm` is a handle to the op whose result is %mm."""
    matches = [f'%{name} = match value "%{name}" in %root' for name in dict.fromkeys(re.findall(r"\$(\w+)", script))]
    return "\n".join([*matches, *(line.strip() for line in script.replace("$", "%").split(";"))])


def apply(payload, script, force=False):
    return tfn.parse(payload).transform(expand(script), force=force)


def verdict(payload, program):
    return tfn.check(tfn.parse(payload), tfn.parse(str(program)))  # through text, so that the verifier runs too


def right(payload, script):
    """The transformed program, which must compute what the payload does."""
    program = apply(payload, script)
    found = verdict(payload, program)
    assert found, f"{found}\n{program}"
    return program


def outline(program):
    """The loops and the ops that compute, as in `forall { fill for { matmul } }`."""
    words, open_loops = [], []
    for found in filter(None, map(_WORK.match, str(program).splitlines())):
        while open_loops and open_loops[-1] >= len(found[1]):
            words.append("}")
            open_loops.pop()
        words.append(found[2].partition(".")[2].strip())
        if found[2].startswith("scf."):
            words.append("{")
            open_loops.append(len(found[1]))
    return " ".join(words + ["}"] * len(open_loops))


def details(text):
    """Of what MLIR printed: each loop's constant bounds and mapping, and each op's maps and operand types."""
    found = []
    for line in text.splitlines():
        if work := _WORK.match(line):
            rest = line[work.start(2) :]
            if work[2].startswith("scf."):
                bounds = re.split(r" (?:iter_args|shared_outs)", rest)[0]
                found.append(re.sub(r"%[\w#]+", "?", re.sub(r"%c(\d+)\w*", r"\1", bounds)))
            else:
                found.append(" ".join([work[2], *re.findall(r'tensor<.*?>|-> \(.*?\)>|"\w+"|nofold', rest)]))
        found += re.findall(r"\{mapping = .*", line)
    return found
