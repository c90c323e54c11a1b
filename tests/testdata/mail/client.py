"""Uses the mail recipe as a customer and as a stranger would, from the address in its first argument."""

import imaplib
import poplib
import smtplib
import socket
import ssl
import sys

HOST: str = "mail.example.com"
SOURCE: tuple[str, int] = (sys.argv[1], 0)
CONTEXT: ssl.SSLContext = ssl.create_default_context(cafile=sys.argv[2])


class IMAP(imaplib.IMAP4):
    def _create_socket(self, timeout: float | None) -> socket.socket:
        return socket.create_connection((self.host, self.port), timeout, SOURCE)


def relay_code(client: smtplib.SMTP) -> int:
    """Names a recipient elsewhere, and sends nothing."""
    client.ehlo("stranger.example.net")
    client.mail("stranger@example.net")
    code = client.rcpt("somebody@example.org")[0]
    client.rset()
    return code


def smtp(port: int) -> smtplib.SMTP:
    return smtplib.SMTP(HOST, port, "client.example.net", source_address=SOURCE)


def relay() -> None:
    with smtp(25) as client:
        print(25, relay_code(client))
    with smtp(587) as client:
        print("clear", client.docmd("AUTH", "PLAIN AGFubgBzZWNyZXQ=")[0])
        client.starttls(context=CONTEXT)
        print(587, relay_code(client))
    with smtplib.SMTP_SSL(HOST, 465, "client.example.net", source_address=SOURCE, context=CONTEXT) as client:
        print(465, relay_code(client))
        client.login("ann", "secret")
        print("ann", relay_code(client))


def submit() -> None:
    with smtp(587) as client:
        client.starttls(context=CONTEXT)
        client.login("ann", "secret")
        client.sendmail("ann@example.com", "ann@example.com", "Subject: hello\r\n\r\n" + "A line of the message.\r\n" * 10_000)


def read() -> None:
    with IMAP(HOST, 143) as imap:
        imap.starttls(CONTEXT)
        imap.login("ann", "secret")
        imap.select()
        print("imap", str(imap.fetch("1", "(RFC822)")[1]).count("A line of the message."))
    with imaplib.IMAP4_SSL(HOST, 993, ssl_context=CONTEXT) as imaps:
        imaps.login("ann", "secret")
        print("imaps", imaps.select()[1])
    pop = poplib.POP3(HOST, 110)
    pop.stls(CONTEXT)
    pop.user("ann")
    pop.pass_("secret")
    print("pop3", pop.retr(1)[1].count(b"A line of the message."))
    pop.quit()


{"relay": relay, "submit": submit, "read": read}[sys.argv[3]]()
