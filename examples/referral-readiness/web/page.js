// Records go into the page as text nodes, so nothing in them is read as HTML.

const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) sessionStorage.setItem("referrals-token", given);
history.replaceState(null, "", location.pathname);
const token = sessionStorage.getItem("referrals-token") ?? "";

const response = await fetch("referrals", { headers: { Authorization: `Bearer ${token}` } });
if (response.ok) {
  for (const referral of (await response.json()).items) {
    const link = document.createElement("a");
    link.textContent = "Check readiness";
    link.href = `agents/?prompt=${encodeURIComponent(`Is ${referral.id} ready?`)}#token=${encodeURIComponent(token)}`;
    const row = document.createElement("tr");
    for (const cell of [referral.id, referral.service_line, referral.office_id, link]) row.insertCell().append(cell);
    document.querySelector("#referrals")?.append(row);
  }
} else {
  document.querySelector("#problem")?.append("Open the address that the program printed when it started.");
}

export {};
