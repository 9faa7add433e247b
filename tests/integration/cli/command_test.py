"""Everything but run and doctor."""

import json
import re
import shutil
import subprocess
import unittest

from support import JOB, NVML_FOLDER, SOURCE_ROOT, CommandTest

MAN_PAGE = SOURCE_ROOT / "cli/gpushim.1"


class Basics(CommandTest):
    def test_help_and_version_go_to_stdout(self):
        self.assertRegex(self.gpushim("--version")[0], r"^gpushim \d+\.\d+\.\d+\n$")
        for command in [], ["run"], ["doctor"], ["status"], ["path"], ["report"]:
            out, err = self.gpushim(*command, "--help")
            self.assertRegex(out, r"(?i)usage:\s+" + " ".join(["gpushim", *command]))
            self.assertEqual(err, "")

    def test_misuse_exits_with_2(self):
        self.assertIn("Usage", self.gpushim(status=2)[1])
        for arguments in ["python"], ["path", "x"], ["status", "--jsn"], ["doctor", "-v"]:
            self.assertIn(f'"{arguments[-1]}"', self.gpushim(*arguments, status=2)[1])

    def test_path_is_found_through_a_link_to_the_command(self):
        link = self.folder / "link"
        link.symlink_to(self.command)
        self.command = link
        self.assertEqual(self.gpushim("path")[0], f"{self.library}\n")

    def test_a_missing_library_runs_nothing(self):
        self.library.unlink()
        out, err = self.gpushim("run", "echo", "ran", status=1)
        self.assertEqual(out, "")
        self.assertIn("cannot find the library", err)

    def test_a_full_stdout_is_an_error(self):
        shell = self.start("sh", "-c", '"$0" path >/dev/full', self.command)
        self.assertIn("cannot write to stdout", shell.communicate()[1])
        self.assertEqual(shell.returncode, 1)

    def test_report_refuses_another_kind_of_file_by_name(self):
        (self.folder / "a b.txt").write_text("hello\n")
        self.assertIn("a b.txt", self.gpushim("report", "a b.txt", status=2)[1])

    def test_report_without_python(self):
        _, err = self.gpushim("report", "x", status=1, env={"PATH": str(self.scratch)})
        self.assertIn("report needs Python", err)


class Status(CommandTest):
    def start_job(self, *steps, name="job"):
        job = self.start(name, *steps, "ready", "pause", executable=JOB)
        self.assertEqual(job.stdout.readline(), "ready\n")
        return job

    def processes(self):
        return json.loads(self.gpushim("status", "--json")[0])["processes"]

    def test_nobody(self):
        self.assertIn("None of your processes", self.gpushim("status")[0])
        self.assertEqual(self.processes(), [])
        self.assertFalse((self.folder / "gpushim").exists())

    def test_a_holder_and_a_waiter(self):
        holder = self.start_job("hold", "60")
        waiter = self.start_job("hold", "1", "wait", "30")
        out, _ = self.gpushim("status")
        self.assertEqual(out.count("Fake card, 80.0 GiB (GPU-ab000000-"), 1)
        self.assertRegex(out, rf"{holder.pid} +job +busy +[\d.]+ \w+ +3.0 MiB +60.0 GiB +1.0 MiB +2.0 MiB +3.0 MiB +-\n")
        self.assertRegex(out, rf"{waiter.pid} +job .* 1.0 GiB .* for 30.0 GiB, .* so far\n")

        holder.kill()
        holder.wait()
        (entry,) = self.processes()
        figures = [entry[key] for key in ("pid", "live", "pending", "idle", "spilled", "wanted")]
        self.assertEqual(figures, [waiter.pid, 1 << 30, 1 << 20, 2 << 20, 3 << 20, 30 << 30])

    def test_the_cards_free_memory_and_what_others_hold(self):
        self.start_job("hold", "60")
        self.start_job("hold", "1")
        nvml = {"LD_LIBRARY_PATH": NVML_FOLDER}
        out, _ = self.gpushim("status", env=nvml)
        self.assertEqual(out.count("\n10.0 GiB free; 9.0 GiB held by other processes"), 1)
        (card,) = json.loads(self.gpushim("status", "--json", env=nvml)[0])["cards"]
        self.assertEqual((card["free"], card["others"]), (10 << 30, 9 << 30))

    def test_without_an_answer_from_nvml_the_room_is_left_out(self):
        self.start_job("hold", "60")
        nvml = {"LD_LIBRARY_PATH": NVML_FOLDER, "TEST_NVML": "broken"}
        (card,) = json.loads(self.gpushim("status", "--json", env=nvml)[0])["cards"]
        self.assertEqual(set(card), {"uuid", "name", "total"})
        self.assertNotIn("free", self.gpushim("status", env={**nvml, "TEST_NVML": "stuck"})[0])

    def test_what_moving_has_cost(self):
        self.start_job("move", "7", "hold", "1")
        self.assertIn("moved 7.0 GiB, paused for 2.0 s\n", self.gpushim("status")[0])
        (entry,) = self.processes()
        self.assertEqual((entry["moved"], entry["paused_ns"]), (7 << 30, 2 * 10**9))
        _, err = self.gpushim("run", JOB, "cuda", "move", "7", "hold", "1", "finish")
        answer = (
            "on device 0 the job needed 1.5 GiB, 150% of the 1.0 GiB that it had on the card, and "
            "took 1.0 GiB of host memory; the card waited 7.0 s for the bus, 70% of the run\n"
        )
        self.assertIn(answer, self.gpushim("status")[0])
        self.assertEqual((entry["peak_need"], entry["stalled_ns"]), (3 << 29, 7 * 10**9))
        self.assertTrue(err.startswith(f"gpushim: {answer}gpushim: what would be faster? Weights"))
        self.assertEqual(err.count("\n"), 2)

    def test_a_name_stays_text(self):
        self.start_job("hold", "1", name='a"\x1b[2J\n')
        self.assertIn('a"?[2J? ', self.gpushim("status")[0])
        self.assertEqual(self.processes()[0]["command"], 'a"\x1b[2J\n')

    def test_an_unusable_folder_is_named(self):
        out, err = self.gpushim("status", status=1, env={"GPUSHIM_DIR": "/dev/null"})
        self.assertEqual(out, "")
        self.assertIn('"/dev/null": Not a directory', err)


class ManPage(CommandTest):
    def test_the_options_are_those_of_the_table(self):
        rows = re.findall(
            r"  --(\S+) +(.*)\n +Takes (.*?)(?: \(default: (.*)\))?\n",
            self.gpushim("run", "--help")[0],
        )
        self.assertGreater(len(rows), 10)
        expected = ""
        for flag, meaning, forms, default in rows:
            variable = "GPUSHIM_" + flag.upper().replace("-", "_")
            expected += f'.TP\n.BR --{flag} ", " {variable}\n{meaning}.\nTakes {forms}.\n'
            expected += f"Default: {default}.\n" if default else ""
        section = MAN_PAGE.read_text().split(".SH OPTIONS\n")[1].split(".SH ")[0]
        self.maxDiff = None
        self.assertEqual(section[section.index(".TP") :].replace("\\-", "-"), expected)

    @unittest.skipUnless(shutil.which("groff"), "groff is not installed")
    def test_it_typesets_without_warnings(self):
        command = ["groff", "-man", "-Tutf8", "-ww", "-z", MAN_PAGE]
        self.assertEqual(subprocess.run(command, capture_output=True, check=True).stderr, b"")
