"""Airflow's UI in a real browser."""

import shutil

from servers import find_program


def logged_in(playwright, url, name, password):
    program = shutil.which("chromium") or find_program("google-chrome")
    page = playwright.chromium.launch(executable_path=program).new_page()
    page.set_default_timeout(90_000)
    page.goto(url)
    page.fill("[name=username]", name)
    page.fill("[name=password]", password)
    page.click("[type=submit]")
    return page
