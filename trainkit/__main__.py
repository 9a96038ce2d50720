from trainkit.foundations.import_path import withdraw_working_directory

if __name__ == "__main__":
    withdraw_working_directory()  # before anything else is imported

    from trainkit.cli.main import run

    run()
