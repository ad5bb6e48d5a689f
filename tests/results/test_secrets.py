"""Results, reports and logs are uploaded, so they hold no secret."""

import hashlib
import json
import random
import string
from pathlib import Path

import pytest

from perfkit import PerfkitError
from perfkit.results import file, masking
from perfkit.results.loading import load
from perfkit.settings import Selection
from perfkit.suite.loading import load_suite
from perfkit.suite.model import definition_hash
from perfkit.suite.selection import select

from helpers.cli import commit_all, measure, perfkit, write
from helpers.projects import project

TOKEN = 'tok"en\\4711-x'
SUITE = f"""
[candidates.python]
env = {{ hf_token = '{TOKEN}', TOKENIZERS_PARALLELISM = "false", DB = "postgres://ada:pa55-w0rd@db.invalid/x" }}
[benchmarks.works]
params.url = ["https://ada:pa55-w0rd@db.invalid/x", "https://bob:pa55-w0rd@db.invalid/x"]
setup = '''
import hashlib, os
assert hashlib.sha1(os.environ["hf_token"].encode()).hexdigest() == "{hashlib.sha1(TOKEN.encode()).hexdigest()}"
assert len(url) == 34
'''
run = "pass"
[benchmarks.tells]
setup = "import os"
run = "raise OSError(os.environ['hf_token'], os.environ['DB'], os.environ.get('JOB_SECRET'))"
"""


@pytest.fixture(autouse=True)
def fresh_memory(monkeypatch):
    for table in ("_secrets", "_variables", "_originals"):
        monkeypatch.setattr(masking, table, {})


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("pip install -i https://user:p@ss@example.org/simple .", "pip install -i https://<credentials>@example.org/simple ."),
        ("git+https://ghp_123@example.org/a@v1", "git+https://<credentials>@example.org/a@v1"),
        ("redis://:pw@cache:6379", "redis://<credentials>@cache:6379"),
        ("https://example.org/?a=1&access_token=abc&b=2", "https://example.org/?a=1&access_token=<secret:ACCESS_TOKEN>&b=2"),
        ("CFLAGS=-O2 NPM_TOKEN=abc PGPASSWORD='a b' make", "CFLAGS=-O2 NPM_TOKEN=<secret:NPM_TOKEN> PGPASSWORD='<secret:PGPASSWORD>' make"),
        ("up --password abc --api-key=def", "up --password <secret:PASSWORD> --api-key=<secret:API_KEY>"),
        ("curl -H 'Authorization: Bearer abc'", "curl -H 'Authorization: Bearer <secret:AUTHORIZATION>'"),
        ('a.env.OPENAI_KEY = "x"\nb.env.OPENAI_KEY = "y\\"z"', 'a.env.OPENAI_KEY = "<secret:OPENAI_KEY>"\nb.env.OPENAI_KEY = "<secret:OPENAI_KEY_2>"'),
        ("setup = \"os.environ['DB_PASS'] = 'x'\"", "setup = \"os.environ['DB_PASS'] = '<secret:DB_PASS>'\""),
        ('"SSH_PRIVATE_KEY" = """a\nb"""', '"SSH_PRIVATE_KEY" = """<secret:SSH_PRIVATE_KEY>"""'),
        ('setup = "env[\\"A_TOKEN\\"] = \\"x\\"; f(B_TOKEN=abc)"', 'setup = "env[\\"A_TOKEN\\"] = \\"<secret:A_TOKEN>\\"; f(B_TOKEN=<secret:B_TOKEN>)"'),
        ('get(headers={"Authorization": "Bearer abc"})', 'get(headers={"Authorization": "Bearer <secret:AUTHORIZATION>"})'),
        ('command = ["up", "--token", "abc", "--verbose"]', 'command = ["up", "--token", "<secret:TOKEN>", "--verbose"]'),
        ("host=db user=me password=swordfish", "host=db user=me password=<secret:PASSWORD>"),
        ("Server=db;Pwd=swordfish;AccountKey=a+b/c==", "Server=db;Pwd=<secret:PWD>;AccountKey=<secret:ACCOUNTKEY>"),
        ('Client(api_key="abc", clientSecret=b"def")', 'Client(api_key="<secret:API_KEY>", clientSecret=b"<secret:CLIENTSECRET>")'),
        ('params.openai_key = ["sk-4f9a1c77", "sk-5a0b2d88"]', 'params.openai_key = ["<secret:OPENAI_KEY>", "<secret:OPENAI_KEY_2>"]'),
        ('add_header("X-Auth-Token", "4f9a1c77e2")', 'add_header("X-Auth-Token", "<secret:X_AUTH_TOKEN>")'),
        (f'login("hf_{"aB" * 17}"); f("ghp_{"a1" * 18}")', 'login("<secret:TOKEN>"); f("<secret:TOKEN_2>")'),
        ("load('-----BEGIN EC PRIVATE KEY-----\nMHcC\n-----END EC PRIVATE KEY-----')", "load('<secret:PRIVATE_KEY>')"),
        ('post("https://hooks.slack.com/services/T01/B02/x7Kq2mZp9LwB")', 'post("https://hooks.slack.com/services/<secret:WEBHOOK>")'),
        ('["curl", "-s", "-u", "me:abc"]; get(auth=("me", "def"))', '["curl", "-s", "-u", "me:<secret:PASSWORD>"]; get(auth=("me", "<secret:PASSWORD_2>"))'),
        ("python fetch.py -u bob:hunter && python -u a.py", "python fetch.py -u bob:<secret:PASSWORD> && python -u a.py"),
        ("hf_bert_base_uncased_seq128; docker run -u 1000:1000; curl -u me:$PW", None),
        ('login(user, password=typed)\nlex(token="number", sort_key="created_at")\ncolumns = ["password", "username"]', None),
        ("invalid password: please try again; the token expired", None),
        ('f(API_KEY=os.environ["X"], EOS_TOKEN=2)\nUSE_AUTH = "true"', None),
        ('TOKENIZERS_PARALLELISM = "false"\nMAX_TOKENS=5 KEYBOARD=us PWD=/a TOKEN_FILE=/b', None),
        ('inputs.token = "lexer.next()"\nrun.two_pass = "f(key=\'a\')"\nPAD_TOKEN = 0\nCLS_TOKEN = "[CLS]"', None),
        ("API_TOKEN=$API_TOKEN git clone https://me:${TOKEN}@example.org ssh://git@example.org https://example.org/a@b", None),
    ],
)  # fmt: skip
def test_what_is_masked_and_what_is_not(text, masked):
    assert masking.mask(text) == masking.mask(masked or text) == (masked or text)


def test_a_suites_secrets_reach_its_rows_and_nothing_else(monkeypatch):
    monkeypatch.setenv("JOB_SECRET", "from-the-j0b")
    monkeypatch.setenv("POSTGRES_PASSWORD", "works")
    outcome = measure(SUITE, "--smoke")
    works, _, tells = load("result.json").rows
    assert (works.case[:-6], works.status, tells.status) == (
        "works[url=https://<credentials>@db.invalid/x]",
        "ok",
        "failed",
    )
    assert works.definition == definition_hash(select(load_suite(None), Selection())[0].entries[0], ())
    stored = Path("result.json").read_text()
    assert 'TOKENIZERS_PARALLELISM = \\"false' in stored
    shown = [perfkit("show", "result.json", "--details", "--format", form).out for form in ("table", "html", "csv")]
    everything = "".join([stored, outcome.out, outcome.err, *shown, perfkit("run", "--list").out])
    assert [secret for secret in ("4711-x", 'tok"en', "pa55", "j0b") if secret in everything] == []

    interrupted = load("result.json")
    interrupted.complete = False
    file.save(interrupted, Path("cut.json"))
    masking._secrets.clear()
    assert perfkit("run", "--resume", "-o", "cut.json").code == 1
    assert (load("cut.json").complete, load("cut.json").rows[0].processes) == (True, works.processes)

    lacking = perfkit("replay", "result.json")
    assert lacking.code == 2
    assert "hf_token" in lacking.err
    assert "@db.invalid" in lacking.err
    monkeypatch.setenv("hf_token", TOKEN)
    monkeypatch.setenv("CREDENTIALS_2", "bob:pa55-w0rd")
    monkeypatch.setenv("DB", "postgres://ada:pa55-w0rd@db.invalid/x")
    perfkit("replay", "result.json", "-o", "again.json")
    again = load("again.json").rows[0]
    assert (again.status, again.definition) == ("ok", works.definition)


def test_a_build_commands_secrets_stay_out_of_every_file_and_log(monkeypatch):
    project()
    commit_all()
    summary = write("../summary.md", "")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    build = "true https://user:s3cr3t-1@example.org/simple; export A_TOKEN='s3cr3t 2'"
    outcomes = [perfkit("ci", "--base", "main", "--smoke", "-o", "../ok", "--build", build)]
    outcomes.append(perfkit("ci", "--base", "main", "--build", f"{build}; echo got $A_TOKEN; false"))
    assert "got <secret:A_TOKEN>" in outcomes[1].err
    texts = [path.read_text() for path in (summary, *Path("../ok").glob("[!.]*"))] + [o.out + o.err for o in outcomes]
    assert (len(texts), [text for text in texts if "s3cr3t" in text]) == (8, [])
    stored = load("../ok/new.json").build
    with pytest.raises(PerfkitError, match=r"set .*@example\.org and A_TOKEN"):
        masking.restore(stored)
    monkeypatch.setenv("A_TOKEN", "s3cr3t 2")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://user:s3cr3t-1@example.org/other")
    assert masking.restore(stored) == build


def test_an_older_result_that_holds_a_secret_is_shown_and_merged_without_it():
    measure('[benchmarks.a]\nrun = "pass"', "--smoke")
    document = json.loads(Path("result.json").read_text())
    document["perfkit"]["suite"]["text"] += '\n[candidates.python]\nenv.API_TOKEN = "s3cr3t"'
    document["perfkit"]["notes"] = [{"code": "old", "message": "from https://me:s3cr3t@example.org"}]
    write("old.json", json.dumps(document))
    shown = [perfkit("show", "old.json", "--format", form).out for form in ("table", "markdown", "json", "html")]
    assert perfkit("merge", "old.json", "-o", "new.json").code == 0
    assert [("example.org" in text, "s3cr3t" in text) for text in (*shown, Path("new.json").read_text())] == [
        (True, False)
    ] * 5


@pytest.mark.parametrize(
    ("message", "masked"),
    [
        ("cannot post to https://chat.invalid/hooks/T01/x7Kq2mZp9LwB", "cannot post to <secret:NOTIFY>"),
        ("too many retries with url: /hooks/T01/x7Kq2mZp9LwB", "too many retries with url: /hooks/T01/<secret:NOTIFY>"),
        ("cut short at /x7Kq2mZp9", "cut short at /<secret:NOTIFY>"),
        ("b'open sesame' was refused", "b'<secret:GREETING>' was refused"),
        ("no file /data/sets/large in en_GB.UTF-8 on seven", None),
    ],
)  # fmt: skip
def test_a_message_loses_every_long_variable_but_for_paths_and_harmless_ones(message, masked):
    masking.learn_variables({"NOTIFY": "https://chat.invalid/hooks/T01/x7Kq2mZp9LwB", "GREETING": "open sesame"})
    masking.learn_variables({"DATA": "/data/sets/large", "LANG": "en_GB.UTF-8", "SHORT": "seven"})
    assert masking.mask_message(message) == masking.mask_message(masked or message) == (masked or message)


@pytest.mark.parametrize("secret", ["walrus", "correct h0rse&battery", 'quo"ted-4711'])
def test_a_secret_that_is_given_as_a_parameter_is_masked_and_replayed(secret, monkeypatch):
    monkeypatch.setenv("EXPECTED_LENGTH", str(len(secret)))
    check = "import os; assert len(password) == int(os.environ['EXPECTED_LENGTH'])"
    suite = f'[benchmarks.a]\nparams.password = ["-"]\nsetup = "{check}"\nrun = "pass"'
    outcome = measure(suite, "--smoke", "--param", f"password={secret}")
    assert secret[-5:] not in outcome.out + outcome.err + Path("result.json").read_text()
    monkeypatch.setenv("PASSWORD", secret)
    perfkit("replay", "result.json", "-o", "again.json")
    (first,), (again,) = load("result.json").rows, load("again.json").rows
    assert (again.status, again.key) == ("ok", first.key)


def test_the_variables_in_a_result_of_asv_are_masked():
    for token in ("s3cr3t-old", "s3cr3t-new"):
        facts = {"env_vars": {"API_TOKEN": token, "DB_PASSWORD": "hunter"}, "env_name": f"py3.12-API_TOKEN{token}"}
        write(f"{token[-3:]}.json", json.dumps({"commit_hash": "c", "version": 1, "results": {"b.time_a": 1}} | facts))
    shown = perfkit("compare", "old.json", "new.json").out + perfkit("show", "old.json", "--format", "json").out
    assert ["API_TOKEN" in shown, "s3cr3t" in shown, "hunter" in shown] == [True, False, False]


def test_masked_names_stay_apart_however_many_there_are():
    names = [masking.mask_name(f"get[API_KEY=key-{number}]") for number in range(2000)]
    assert (len(set(names)), [name for name in names if "key-" in name]) == (2000, [])


def test_statements_that_differ_only_in_a_secret_are_saved_as_two_rows():
    statements = [f'dict(CACHE_KEY="{value}")' for value in ("aaaaaa1", "bbbbbb2")]
    assert perfkit("timeit", *statements, "--smoke", "-o", "saved.json").code == 0
    assert len({row.candidate for row in load("saved.json").rows}) == 2
    assert "aaaaaa1" not in Path("saved.json").read_text()


NAMES = ["api key", "password", "auth token", "client secret", "token", "db pass", "service key"]
SPELLINGS = ["_".join, lambda words: "_".join(words).upper(), lambda words: words[0] + "".join(words[1:]).title()]
SYNTAXES = [
    "f({name}='{value}')", '{{"{name}": "{value}"}}', "{{'{name}': 'Bearer {value}'}}", '["--{name}", "{value}"]',
    "x --{name} {value}", "x --{name}={value} y", "host=db {name}={value} port=1", "a=1;{name}={value};b=2",
    "https://example.org/?{name}={value}&a=1", "{name}: {value}", 'self.{name} = "{value}"', '{name}: str = "{value}"',
    'env["{name}"] = "{value}"', 'set("{name}", "{value}")', "scheme://me:{value}@example.org",
]  # fmt: skip
QUOTINGS = ["value", "repr(value.encode())", "value.split('/')[-1]", "'-' * 460 + value", "{'url': value}"]


def test_generated_secrets_in_generated_places_reach_no_file_and_no_output(monkeypatch):
    rng, secrets = random.Random(20), []

    def secret():
        secrets.append("".join(rng.choices(string.ascii_letters, k=rng.randint(9, 30))) + str(rng.randrange(10)))
        return secrets[-1]

    def written():
        name = rng.choice(SPELLINGS)(rng.choice(NAMES).split())
        return rng.choice(SYNTAXES).format(name=name, value=secret())

    suite = [f"# {written()}" for _ in range(300)]
    suite += ["[benchmarks.works]", f"params.text = {json.dumps([written(), written()])}", "run = 'len(text)'"]
    for number, quoting in enumerate(QUOTINGS):
        name, value, setup = f"SETTING_{number}", f"https://example.org/{secret()}", "import os"
        if number % 2:
            monkeypatch.setenv(name, value)
        else:  # as a library for .env files would
            setup += f"; os.environ[{name!r}] = open({str(write(f'../{name}', value).resolve())!r}).read()"
        setup += f"; value = os.environ[{name!r}]"
        suite += [f"[benchmarks.fails_{number}]", f"setup = {json.dumps(setup)}", f'run = "raise OSError({quoting})"']
    write("perfkit.toml", "\n".join(suite))
    commit_all()
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary := write("../summary.md", "")))
    outcome = perfkit("ci", "--base", "HEAD", "--smoke", "-o", "../out")
    statuses = [row.status for row in load("../out/new.json").rows]
    assert statuses == ["ok"] * 2 + ["failed"] * len(QUOTINGS)
    shown = perfkit("show", "../out/new.json", "--details")
    everything = "".join(
        [outcome.out, outcome.err, shown.out, *map(Path.read_text, [summary, *Path("../out").iterdir()])]
    )
    assert [secret for secret in secrets if secret[:9] in everything] == []


def test_a_variable_that_a_failing_import_set_is_masked_in_the_listing():
    write("benchmarks/__init__.py", "")
    loads = "import os\nos.environ['HOOK'] = 'tcejorp-eht-fo-gnihtemos'[::-1]"
    write("benchmarks/bench.py", f"{loads}\nraise OSError('cannot reach ' + os.environ['HOOK'])")
    outcome = perfkit("run", "asv:benchmarks", "--list")
    said = outcome.out + outcome.err
    assert ("cannot reach" in said, "something-of-the-project" in said) == (True, False)
