from tests.chaos.run import run


def test_jobs_come_through_a_fault_in_every_part_and_service(tmp_path):
    run(tmp_path, jobs=15, faults=15, seed=1, workers=1, longest_fault=6)
