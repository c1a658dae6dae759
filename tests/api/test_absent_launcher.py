"""`python -m retape run` where retape-torch is not installed."""


def test_run_says_what_to_install(python):
    script = f"""
        import runpy, sys
        sys.modules["retape_torch"] = None
        sys.argv[1:] = "run", {__file__!r}
        runpy.run_module("retape", run_name="__main__")
    """
    assert "install retape-torch" in python("-c", script, status=2).stderr
