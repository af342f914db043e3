"""What Slack and a mail server receive."""

from apprise.plugins.slack import NotifySlack

from tests.support.receivers import MailServer, SlackWebhook, receiving
from tunelock.pipeline.loading import load_context
from tunelock.reports.notifications import notify
from tunelock.runs import events
from tunelock.runs.report import RunReport

FAILURE = RunReport(
    run="mine-0123456789ab",
    status="failed",
    attempts=1,
    error="The job failed.",
    diagnosis={
        "cause": "user_code",
        "retry": False,
        "evidence": ["ValueError: <!channel> & <b>größer</b>"],
        "advice": "Mend it.",
    },
)


def warnings_of_notifying(project):
    heard = []
    with events.listening(heard.append):
        notify(load_context(project.spec), FAILURE, "a flow run")
    return [event.text for event in heard]


def test_slack_gets_the_diagnosis_as_text_that_mentions_nobody(project, monkeypatch):
    project.stepper().set({"notify": "SLACK_URL"})
    with receiving(SlackWebhook) as slack:
        # Apprise has Slack's host built in. The proxy keeps the test here should that change.
        monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{slack.address}/services")
        monkeypatch.setenv("https_proxy", f"http://{slack.address}")
        monkeypatch.setenv("SLACK_URL", f"https://hooks.slack.com{SlackWebhook.PATH}")
        assert warnings_of_notifying(project) == []
    ((attachment,),) = [message["attachments"] for message in slack.messages]
    assert attachment["title"] == "mine-0123456789ab failed"
    assert "ValueError: &lt;!channel&gt; &amp; &lt;b&gt;größer&lt;/b&gt;" in attachment["text"]


def mail_to(project, server):
    query = "from=tunelock@example.com&to=team@example.com&mode=insecure"
    project.stepper().set({"notify": f"mailto://me:${{MAIL_PASSWORD}}@{server.address}?{query}"})


def test_a_mail_is_sent_with_a_password_that_holds_a_urls_delimiters(project, monkeypatch):
    monkeypatch.setenv("MAIL_PASSWORD", MailServer.PASSWORD)
    with receiving(MailServer) as server:
        mail_to(project, server)
        assert warnings_of_notifying(project) == []
    ((recipients, mail),) = server.messages
    assert (recipients, mail["Subject"]) == (["team@example.com"], "mine-0123456789ab failed")
    assert "ValueError: <!channel> & <b>größer</b>" in mail.get_body(["plain"]).get_content()


def test_only_a_stored_run_gets_the_command_that_shows_it(project, monkeypatch):
    monkeypatch.setenv("MAIL_PASSWORD", MailServer.PASSWORD)
    with receiving(MailServer) as server:
        mail_to(project, server)
        for report in (FAILURE, RunReport(run="mine-sweep-01234567", status="failed", error="No.")):
            notify(load_context(project.spec), report, "a flow run")
    bodies = [mail.get_body(["plain"]).get_content() for _, mail in server.messages]
    assert ["tunelock show" in body for body in bodies] == [True, False]


def test_a_refused_mail_is_a_warning_without_its_address(project, monkeypatch, capfd, caplog):
    monkeypatch.setenv("MAIL_PASSWORD", "wrong-password-1")
    with receiving(MailServer) as server:
        mail_to(project, server)
        (warning,) = warnings_of_notifying(project)
    assert (server.messages, "entry 1 of 'notify' failed" in warning) == ([], True)
    shown = "".join([warning, *capfd.readouterr(), caplog.text])
    assert "wrong-password-1" not in shown
    assert server.address not in shown
