import os
import subprocess
import sys
import zipfile

import pytest


def test_dockerfiles_pass_hadolint(tool, infra):
    tool("hadolint", *infra.rglob("Dockerfile"))


def wheel(folder, name, version, *requirements):
    stem = f"{name.replace('-', '_')}-{version}"
    fields = [f"Name: {name}", f"Version: {version}"]
    fields += [f"Requires-Dist: {each}" for each in requirements]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(f"{stem}.dist-info/METADATA", "\n".join(["Metadata-Version: 2.1", *fields]))
        file.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        file.writestr(f"{stem}.dist-info/RECORD", "")
    return path


@pytest.mark.parametrize("wanted_torch", ["torch", "torch>=3"])
def test_the_installer_never_replaces_the_vendors_packages(tool, infra, tmp_path, wanted_torch):
    vendors = {"torch": "2.8+vendor", "vllm": "0.24+vendor", "huggingface-hub": "1.0"}
    for name in vendors:
        wheel(tmp_path, name, "9.0")
    wheel(tmp_path, "helper", "1.0", wanted_torch)
    needs = ("huggingface-hub>=2", "helper", "vllm>=0.35; extra == 'gpu'")
    ours = wheel(tmp_path, "stenofarm", "1.0", *needs)

    site = tmp_path / "image"
    tool(sys.executable, "-m", "venv", "--without-pip", site)
    python = site / "bin/python"
    # Borrowing pip is seconds quicker than installing it.
    (tmp_path / "pip").symlink_to(pytest.importorskip("pip").__path__[0])
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": tmp_path, "PIP_CONFIG_FILE": os.devnull}
    env["PYTHONPATH"] = tmp_path
    tool(python, "-m", "pip", "install", *(wheel(site, *each) for each in vendors.items()), env=env)

    command = [python, infra / "images/install_beside_vllm.py", ours]
    succeeded = subprocess.run(command, env=env, cwd=site).returncode == 0
    installed = {path.stem for path in site.rglob("*.dist-info")}
    assert installed >= {"torch-2.8+vendor", "vllm-0.24+vendor", "huggingface_hub-1.0"}
    assert succeeded == ("helper-1.0" in installed) == (wanted_torch == "torch")
