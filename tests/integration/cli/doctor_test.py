import resource
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from support import DRIVER_FOLDER, STAND_IN, CommandTest


def has_driver():
    load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
    return subprocess.run(load, env={}, capture_output=True, check=False).returncode == 0


class Doctor(CommandTest):
    def doctor(self, problems, **variables):
        variables = {"LD_LIBRARY_PATH": DRIVER_FOLDER, **variables}
        out, _ = self.gpushim("doctor", status=int(problems > 0), env=variables)
        self.assertEqual(out.count("\nproblem "), problems, out)
        self.assertIn(f"\n{problems or 'No'} problem", out)
        return out

    def test_a_healthy_machine(self):
        out = self.doctor(0, SIM_DEVICES="2", SIM_NO_VMM="1", GPUSHIM_LIMIT="50%")
        self.assertRegex(out, r"ok +driver +CUDA 13\.0")
        self.assertRegex(out, r"ok +devices +0: .*80\.0 GiB\nok +devices +1: ")
        self.assertRegex(out, r"note +devices +1 has no virtual memory")
        self.assertRegex(out, r"ok +hooks")
        self.assertRegex(out, r"ok +options +GPUSHIM_LIMIT=50%")

    def test_cards_that_cannot_spill(self):
        out = self.doctor(0, SIM_DEVICES="3", SIM_INTEGRATED="1", SIM_NO_HOST_PAGES="2")
        self.assertRegex(out, r"note +devices +1 is integrated.*no spilling")
        self.assertRegex(out, r"note +devices +2 has no host pages")
        self.assertNotRegex(out, r"note +devices +0")
        self.assertNotIn("no host pages", self.doctor(0, SIM_DRIVER_VERSION="12020"))

    def test_cards_that_fit_cannot_help(self):
        cards = {"SIM_DEVICES": "3", "SIM_INTEGRATED": "1", "SIM_NO_HOST_PAGES": "2"}
        self.assertRegex(self.doctor(0, **cards), r"note +devices +1: --fit cannot help")
        out = self.doctor(2, GPUSHIM_MODE="fit", **cards)
        self.assertRegex(out, r"problem +devices +1: --fit cannot help, as its memory")
        self.assertRegex(out, r"problem +devices +2: --fit cannot help, as the driver")
        self.assertNotIn("cannot help", self.doctor(0, GPUSHIM_MODE="fit"))

    def test_host_pages_that_are_offered_but_refused(self):
        docker = {"SIM_NO_MEMPOLICY": "1", "SIM_DRIVER_VERSION": "12080"}
        out = self.doctor(0, **docker)
        self.assertRegex(out, r"note +devices +0: the driver refuses to make host pages")
        self.assertIn("--cap-add SYS_NICE", out)
        self.assertRegex(self.doctor(1, GPUSHIM_SPILL="1G", **docker), r"problem .* refuses")
        self.assertIn("--fit cannot help", self.doctor(1, GPUSHIM_MODE="fit", **docker))
        self.assertNotIn("refuses", self.doctor(0, SIM_NO_MEMPOLICY="1"))

    def test_a_card_without_pools_cannot_fit(self):
        self.assertIn("--fit cannot help", self.doctor(1, GPUSHIM_MODE="fit", SIM_NO_POOLS="0"))

    def test_a_driver_that_cannot_move_pages(self):
        self.assertIn("--fit pauses the card", self.doctor(0, SIM_DRIVER_VERSION="12020"))
        self.assertNotIn("--fit", self.doctor(0, SIM_DRIVER_VERSION="12050"))

    def test_an_option_that_defeats_another(self):
        out = self.doctor(1, GPUSHIM_MODE="fit", GPUSHIM_SPILL="0")
        self.assertRegex(out, "problem +options +GPUSHIM_SPILL .* defeats --fit")
        out = self.doctor(0, GPUSHIM_MODE="rescue", GPUSHIM_SPILL="8G")
        self.assertRegex(out, "note +options +GPUSHIM_MODE=rescue defeats --spill")

    def test_a_limit_on_addresses(self):
        def limit():
            resource.setrlimit(resource.RLIMIT_AS, (1 << 60, 1 << 60))

        for option, status, line in [
            ({"GPUSHIM_MODE": "fit"}, 1, "problem +options +ulimit -v defeats --fit"),
            ({"GPUSHIM_SPILL": "8G"}, 0, "note +options +ulimit -v defeats --spill"),
        ]:
            variables = {"LD_LIBRARY_PATH": DRIVER_FOLDER, **option}
            out, _ = self.gpushim("doctor", status=status, env=variables, preexec_fn=limit)
            self.assertRegex(out, line)

    def test_a_framework_setting_that_defeats_an_option(self):
        fit, spill = {"GPUSHIM_MODE": "fit"}, {"GPUSHIM_SPILL": "8G"}
        fraction = {"PYTORCH_ALLOC_CONF": "per_process_memory_fraction:0.5"}
        expandable = {"PYTORCH_ALLOC_CONF": "expandable_segments: True"}
        for variables, note in [
            (spill | fraction, "PyTorch +per_process_memory_fraction in .* defeats --spill"),
            (
                fit | expandable | {"PYTORCH_CUDA_ALLOC_CONF": ""},
                "PyTorch +PYTORCH_CUDA_ALLOC_CONF keeps --fit",
            ),
            (spill, "JAX +its default allocator .* defeats --spill"),
            (fit | {"XLA_PYTHON_CLIENT_ALLOCATOR": "bfc"}, "JAX .* defeats --fit"),
            (fit | {"CUPY_GPU_MEMORY_LIMIT": "50%"}, "CuPy +CUPY_GPU_MEMORY_LIMIT defeats --fit"),
        ]:
            self.assertRegex(self.doctor(0, **variables), "note +" + note)
        jax = {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async"}
        for variables in fit, fit | expandable, spill | jax, fraction:
            self.assertNotRegex(self.doctor(0, **variables), "note +(PyTorch|JAX|CuPy)")

    def test_a_path_that_was_meant_as_a_switch(self):
        self.assertRegex(self.doctor(0, GPUSHIM_TRACE="1"), 'note +options .* names the file "1"')

    def test_wsl2(self):
        self.assertRegex(self.doctor(0, WSL_DISTRO_NAME="Ubuntu"), r"note +driver +under WSL2")

    @unittest.skipIf(has_driver(), "this machine has a driver")
    def test_no_driver(self):
        self.assertIn("no GPU can be used here", self.doctor(1, LD_LIBRARY_PATH=""))

    def test_a_file_that_is_no_driver(self):
        shutil.copy(STAND_IN, self.folder / "libcuda.so.1")
        self.assertIn("lacks basic functions", self.doctor(1, LD_LIBRARY_PATH=str(self.folder)))

    def test_hidden_devices(self):
        out = self.doctor(1, CUDA_VISIBLE_DEVICES="")
        self.assertIn('no GPU is visible with CUDA_VISIBLE_DEVICES=""', out)

    def test_a_driver_that_does_not_start(self):
        self.assertIn("CUDA_ERROR_UNKNOWN", self.doctor(1, SIM_FAIL="1+:999:cuInit"))

    def test_a_way_past_the_hooks(self):
        driver = Path(DRIVER_FOLDER, "libcuda.so.1").resolve()
        for way in "dlsym", "cuGetProcAddress":
            self.assertIn(f"{way} leads to {driver}", self.doctor(1, STAND_IN_LEAK=way))

    def test_a_library_that_crashes_or_does_not_load(self):
        self.assertIn("the check crashed", self.doctor(1, STAND_IN_LEAK="crash"))
        self.library.write_text("not a library")
        self.assertIn("the preload leads to nothing", self.doctor(1))

    def test_bad_options(self):
        out = self.doctor(
            5,
            GPUSHIM_LIMIT="8\x1b",
            GPUSHIM_SPIL="1G",
            GPUSHIM_MODE="off",
            GPUSHIM_TRACE="missing/%p.json",
            GPUSHIM_STATS="%q{RANK}.json",
            GPUSHIM_DIR="/dev/null",
        )
        self.assertIn('GPUSHIM_LIMIT="8?" is not valid', out)
        self.assertIn("did you mean GPUSHIM_SPILL?", out)
        self.assertIn("gpushim does nothing", out)
        self.assertIn('GPUSHIM_TRACE cannot be written in "missing"', out)
        self.assertIn('cannot use "/dev/null"', out)

    def test_a_folder_is_no_output_file(self):
        self.assertIn("GPUSHIM_STATS names the folder", self.doctor(1, GPUSHIM_STATS="."))

    def test_other_preloads(self):
        (self.folder / "libgpushim.so").write_text("")
        out = self.doctor(2, LD_PRELOAD=f"libm.so.6 /gone.so {self.folder}/libgpushim.so")
        self.assertIn("also loads libm.so.6", out)
        self.assertIn('names "/gone.so"', out)
        self.assertIn("another copy of gpushim", out)
