"""A small git repository with its own tests, for the refactoring example."""

import asyncio
import os
import sys
from pathlib import Path

_FILES = {
    ".gitignore": "__pycache__/\n",
    "shop/__init__.py": "",
    "shop/customer.py": """\
class Customer:
    def __init__(self, name, email):
        self.name = name
        self.email = email
""",
    "shop/billing.py": """\
from shop.customer import Customer


def payer(form):
    return Customer(form["name"], email=form["email"])


def invoice(customer, cents):
    return f"{customer.name} owes {cents / 100:.2f}"
""",
    "shop/shipping.py": """\
from shop.customer import Customer


def recipient(form):
    return Customer(form["name"], email=form["email"])


def label(customer):
    return customer.name.upper()
""",
    "shop/receipts.py": """\
from shop.customer import Customer


def address_line(name, address):
    customer = Customer(name, email=address)
    return f"{customer.name} <{customer.email}>"
""",
    "tests/__init__.py": "",
    "tests/fixtures.py": """\
from shop.customer import Customer


def billing_customer():
    return Customer("Test Payer", email="payer@example.com")


def shipping_customer():
    return Customer("Test Recipient", email="recipient@example.com")
""",
    "tests/test_shop.py": """\
import unittest

from shop import billing, receipts, shipping
from tests import fixtures

FORM = {"name": "Test Form", "email": "form@example.com"}


class ShopTest(unittest.TestCase):
    def test_billing(self):
        self.assertEqual(billing.payer(FORM).name, "Test Form")
        self.assertEqual(billing.invoice(fixtures.billing_customer(), 1250), "Test Payer owes 12.50")

    def test_shipping(self):
        self.assertEqual(shipping.recipient(FORM).name, "Test Form")
        self.assertEqual(shipping.label(fixtures.shipping_customer()), "TEST RECIPIENT")

    def test_receipts(self):
        self.assertEqual(receipts.address_line("Test", "test@example.com"), "Test <test@example.com>")
""",
}


async def create(root: Path) -> None:
    for path, text in _FILES.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    await _git(root, "init")
    await _git(root, "add", ".")
    await _git(root, "-c", "user.name=example", "-c", "user.email=example@example.com", "commit", "-m", "Open the shop")


async def changed_files(root: Path) -> list[str]:
    return [line[3:] for line in (await _git(root, "status", "--porcelain")).splitlines()]


async def failing_tests(root: Path) -> list[str]:
    code, output = await _run(root, sys.executable, "-B", "-m", "unittest")
    failing = [line.split()[1] for line in output.splitlines() if line.startswith(("ERROR: ", "FAIL: "))]
    if bool(code) != bool(failing) or "Ran 3 tests" not in output:
        raise RuntimeError(f"The repository's tests did not run:\n{output}")
    return failing


async def _git(root: Path, *args: str) -> str:
    try:
        code, output = await _run(root, "git", *args)
    except FileNotFoundError:
        raise SystemExit("This example needs git. Install it, and run the example again.") from None
    if code:
        raise RuntimeError(f"git failed:\n{output}")
    return output


async def _run(root: Path, *command: str) -> tuple[int | None, str]:
    # The user's own git settings, hooks and GIT_DIR have no say in this repository.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "PYTHON_COLORS": "0"}
    process = await asyncio.create_subprocess_exec(
        *command, cwd=root, env=env, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()
