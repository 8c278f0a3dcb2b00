import logging

from hvacf.config import load_settings
from hvacf.pipeline.spark import launcher


def test_worker_log_records_reach_worker_log_and_driver_log(spark, tmp_path, monkeypatch, caplog, capfd):
    def log_epoch(communicator):
        print("other output")
        logging.getLogger("hvacf.training").info("epoch of rank %d", communicator.rank)
        return communicator.all_gather_object(communicator.rank)

    monkeypatch.setattr(launcher, "WORKER_LOG", tmp_path / "workers.log")
    caplog.set_level(logging.INFO, "hvacf")
    settings = load_settings(overrides=["train.workers=2", "train.engine=torch"]).train
    assert launcher.run_on_executors(spark, settings, log_epoch) == [0, 1]

    worker_log = (tmp_path / "workers.log").read_text()
    driver_log = capfd.readouterr().err
    assert worker_log.count("epoch of rank 0") == 1
    assert driver_log.count("epoch of rank 0") == 1
    assert "other output" in worker_log
    assert "other output" not in driver_log
