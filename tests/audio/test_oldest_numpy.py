"""The package runs on NumPy 1.26, which some GPU vendors' images keep."""

import re
from pathlib import Path

import stenofarm

# What `dir` lists in NumPy 2.3 and not in 1.26, and the keywords that came with 2.0.
_NUMPY_2_ONLY = re.compile(
    r"""\b(np|numpy)\.(
        acosh?|asinh?|atan[2h]?|astype|bitwise_(count|invert|left_shift|right_shift)|bool|concat
        |cumulative_(prod|sum)|isdtype|u?long|matrix_transpose|matvec|permute_dims|pow|strings
        |trapezoid|unique_(all|counts|inverse|values)|unstack|vecdot|vecmat
        |linalg\.(cross|diagonal|matmul|matrix_norm|matrix_transpose|outer|svdvals|tensordot
            |trace|vecdot|vector_norm)
    )\b
    |\bnp\.(asarray\(.*\bcopy|(arg)?sort\(.*\bstable|fft\.\w+\(.*\bout|clip\(.*\b(min|max))=""",
    re.VERBOSE,
)


def test_no_source_file_needs_numpy_2():
    assert _NUMPY_2_ONLY.search("energies = np.vecdot(parts, parts)")
    found = [
        f"{path}: {match[0]}"
        for path in Path(stenofarm.__file__).parent.rglob("*.py")
        for match in _NUMPY_2_ONLY.finditer(path.read_text())
    ]
    assert found == []
