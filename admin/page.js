// Text from the API reaches the document only through textContent and attributes.
const refreshMillis = 2000;
const requestTimeoutMillis = 15000;
const blocksPerResponse = 50;
const fingerprintLength = 8;
const apiURL = location.origin + location.pathname.replace(/\/?$/, "/api/");

let policies = [];
let selectedName = new URLSearchParams(location.hash.slice(1)).get("policy");
let blockOffset = 0;
let refreshCount = 0;
let openKey = null; // the policy, and the id or typed key, of the dialog
let isChanging = false;

const getElement = (id) => document.getElementById(id);
const formatCount = (count) => count.toLocaleString("en");
const formatPlural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const getFingerprint = (key) => "#" + key.id.slice(0, fingerprintLength);
const getRefusedTerm = (policy) => (policy.is_dry_run ? "would refuse" : "refused");

// setText skips an unchanged text, which a screen reader would announce again.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function formatDuration(seconds) {
  const total = Math.ceil(seconds);
  const parts = [[Math.floor(total / 86400), "d"], [Math.floor(total / 3600) % 24, "h"], [Math.floor(total / 60) % 60, "min"], [total % 60, "s"]];
  const first = parts.findIndex(([count]) => count > 0);
  if (first < 0) return "0 s";
  return parts.slice(first, first + 2).filter(([count]) => count > 0).map((part) => part.join(" ")).join(" ");
}

async function callAPI(path, body) {
  const options = { signal: AbortSignal.timeout(requestTimeoutMillis) };
  if (body) Object.assign(options, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
  const response = await fetch(apiURL + path, options);
  const result = await response.json().catch(() => ({ error: `the response (status ${response.status}) is not from the API` }));
  if (!response.ok || result.error) throw new Error(result.error ?? `status ${response.status}`);
  return result;
}

// renderList reuses the row of each ID, so that a refresh keeps the focus.
function renderList(listID, templateID, items, getID, updateRow) {
  const list = getElement(listID);
  const focused = document.activeElement;
  const existing = new Map([...list.children].map((row) => [row.dataset.id, row]));
  const rows = items.map((item) => {
    const row = existing.get(getID(item)) ?? getElement(templateID).content.firstElementChild.cloneNode(true);
    row.dataset.id = getID(item);
    updateRow(row, item);
    return row;
  });
  if (rows.length === list.children.length && rows.every((row, i) => row === list.children[i])) return;
  list.replaceChildren(...rows);
  if (list.contains(focused)) focused.focus({ preventScroll: true });
}

function renderStatus(status) {
  const { backend } = status;
  const name = backend.name === "goredis" ? "Redis" : backend.name;
  setText(getElement("health"), `Backend ${backend.is_healthy ? "healthy" : "outage"}`);
  getElement("health").classList.toggle("warning", !backend.is_healthy);
  setText(getElement("summary"), [name, formatPlural(status.instance_count, "instance"), formatPlural(status.block_count, "block")].join(" · "));
  showPageError(backend.errors.join("; "));

  renderList("policies", "policy-row", policies, (policy) => policy.name, (row, policy) => {
    row.firstElementChild.ariaCurrent = String(policy.name === selectedName);
    setText(row.querySelector(".name"), policy.name + (policy.is_dry_run ? " (dry run)" : ""));
    setText(row.querySelector(".limits"), policy.limits.join(", "));
    setText(row.querySelector(".allowed"), `${formatCount(policy.allowed_last_minute)} allowed`);
    setText(row.querySelector(".refused"), `${formatCount(policy.refused_last_minute)} ${getRefusedTerm(policy)}`);
  });
}

function showPageError(message) {
  setText(getElement("page-error"), message);
  getElement("page-error").hidden = !message;
}

// roundScale returns the lowest of 1, 2 or 5 times a power of ten that is at least value.
function roundScale(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map((factor) => factor * power).find((scale) => scale >= value);
}

function renderChart(policy, { allowed, refused, bucket_seconds: bucketSeconds }) {
  const chart = getElement("chart");
  const createNode = (name, attributes) => {
    const node = document.createElementNS(chart.namespaceURI, name);
    for (const [attribute, value] of Object.entries(attributes)) node.setAttribute(attribute, value);
    return node;
  };
  const scale = roundScale(Math.max(1, ...allowed.map((count, i) => (count + refused[i]) / bucketSeconds)));
  const getHeight = (count) => (count === 0 ? 0 : Math.max(1, (100 * count) / bucketSeconds / scale));
  chart.setAttribute("viewBox", `0 0 ${allowed.length} 100`);
  chart.replaceChildren(...allowed.map((count, x) => {
    const [lower, upper] = [getHeight(count), getHeight(refused[x])];
    const title = createNode("title", {});
    title.textContent = `${formatCount(count)} allowed, ${formatCount(refused[x])} ${getRefusedTerm(policy)} in ${bucketSeconds} s`;
    const bar = createNode("g", {});
    bar.append(title,
      createNode("rect", { class: "allowed", x, y: 100 - lower, width: 0.8, height: lower }),
      createNode("rect", { class: "refused", x, y: 100 - lower - upper, width: 0.8, height: upper }));
    return bar;
  }));
  const formatSum = (counts) => formatCount(counts.reduce((sum, count) => sum + count));
  chart.ariaLabel = `Last 10 minutes: ${formatSum(allowed)} allowed, ${formatSum(refused)} ${getRefusedTerm(policy)}`;
  setText(getElement("chart-scale"), `${formatPlural(scale, "request")}/s`);
  setText(getElement("refused-legend"), policy.is_dry_run ? "Would refuse" : "Refused");
}

function renderKeys(listID, keys, formatValue) {
  renderList(listID, "key-row", keys, (key) => key.id, (row, key) => {
    setText(row.querySelector(".label"), key.label || "unknown key");
    setText(row.querySelector(".fingerprint"), !key.label || /[•…]/.test(key.label) ? getFingerprint(key) : "");
    setText(row.querySelector(".value"), formatValue(key));
    row.style.setProperty("--share", `${100 * (key.share ?? 0)}%`);
  });
}

const exampleKeys = { ip: "192.0.2.1", user: "user:42", header: "header:VALUE", key: "key:acme", path: "path:/files", route: "route:GET /items", global: "global" };

function renderPolicy(policy, details) {
  const routes = policy.routes.length > 0 ? [policy.routes.join(", ")] : [];
  setText(getElement("policy-name"), policy.name + (policy.is_dry_run ? " (dry run)" : ""));
  setText(getElement("policy-description"), [policy.limits.join(", "), `by ${policy.key.join(" and ")}`, ...routes, ...policy.options].filter(Boolean).join(" · "));
  getElement("lookup-key").placeholder = policy.key.map((part) => exampleKeys[part]).join("|");
  setText(getElement("refused-heading"), policy.is_dry_run ? "Keys it would refuse most" : "Most refused keys");
  renderChart(policy, details);
  renderKeys("refused-keys", details.most_refused_keys, (key) => formatCount(key.count));
  renderKeys("busiest-keys", details.busiest_keys, (key) => formatCount(key.count));
  renderKeys("blocks", details.blocks, (block) => `${formatDuration(block.remaining_seconds)} left`);

  getElement("block-pages").hidden = blockOffset === 0 && details.block_count <= blocksPerResponse;
  setText(getElement("block-range"), `${blockOffset + 1} to ${blockOffset + details.blocks.length} of ${formatCount(details.block_count)}`);
  getElement("previous-blocks").disabled = blockOffset === 0;
  getElement("next-blocks").disabled = blockOffset + blocksPerResponse >= details.block_count;
}

async function refreshPage() {
  refreshCount++;
  const number = refreshCount;
  try {
    const status = await callAPI("status");
    const policy = status.policies.find(({ name }) => name === selectedName) ?? status.policies[0];
    const details = await callAPI("policy?" + new URLSearchParams({ name: policy.name, block_offset: blockOffset }));
    if (number !== refreshCount) return; // a later refresh has begun
    if (blockOffset > 0 && details.blocks.length === 0) return await setBlockOffset(0);
    policies = status.policies;
    selectedName = policy.name;
    renderStatus(status);
    renderPolicy(policy, details);
  } catch (error) {
    if (number !== refreshCount) return;
    setText(getElement("health"), "No data");
    getElement("health").classList.add("warning");
    showPageError(`The page is out of date: ${error.message}`);
  }
}

function setBlockOffset(offset) {
  blockOffset = offset;
  return refreshPage();
}

function describeState(usage) {
  if (usage.state === "allowed") return usage.is_usage_known ? "Allowed" : "Not blocked";
  const state = usage.state === "blocked" ? "Blocked" : "Refused";
  return usage.retry_after_seconds < 0 ? state : `${state} for ${formatDuration(usage.retry_after_seconds)}`;
}

function describeUsage(usage) {
  if (!usage.is_usage_known) return "This instance has not seen the key, so Reset only lifts its block. Look up the key to see its usage.";
  if (!usage.is_plan_known) return "This instance does not have the whole key, so these are the policy's default limits. Look up the key to see its own.";
  return usage.limits.length === 0 ? "No limit applies to this key." : "";
}

function renderUsage(usage) {
  const isDryRun = policies.find(({ name }) => name === openKey.policy)?.is_dry_run;
  setText(getElement("key-label"), usage.label || "unknown key");
  setText(getElement("key-state"), describeState(usage));
  getElement("key-state").classList.toggle("warning", usage.state !== "allowed");
  setText(getElement("key-description"), `${openKey.policy}${isDryRun ? " (a dry run refuses nothing)" : ""} · ${getFingerprint(usage)}`);
  setText(getElement("key-note"), describeUsage(usage));
  getElement("actions").hidden = false;
  getElement("refund-form").hidden = usage.limits.length === 0;
  renderList("key-limits", "limit-row", usage.limits, ({ limit }) => limit, (row, limit) => {
    const used = limit.capacity - limit.remaining;
    const reset = limit.reset_after_seconds > 0 ? `, resets in ${formatDuration(limit.reset_after_seconds)}` : "";
    setText(row.querySelector(".name"), limit.limit);
    setText(row.querySelector(".value"), `${formatCount(used)} of ${formatCount(limit.capacity)} used${reset}`);
    Object.assign(row.querySelector("progress"), { max: Math.max(1, limit.capacity), value: used, ariaLabel: limit.limit });
  });
}

function showKeyMessage(message, isError) {
  setText(getElement("key-message"), message);
  getElement("key-message").classList.toggle("error", isError);
}

async function refreshUsage() {
  if (!openKey) return;
  openKey = { ...openKey }; // its identity marks the latest request
  const key = openKey;
  try {
    const usage = await callAPI("usage", key);
    if (key === openKey) renderUsage(usage);
  } catch (error) {
    if (key === openKey) showKeyMessage(error.message, true);
  }
}

function showKey(key) {
  openKey = { policy: selectedName, ...key };
  setText(getElement("key-label"), "Key");
  for (const id of ["key-state", "key-description", "key-limits", "key-note", "key-message"]) getElement(id).replaceChildren();
  getElement("actions").hidden = true;
  getElement("key-dialog").showModal();
  return refreshUsage();
}

async function changeKey(action, parameters, confirmation) {
  if (isChanging) return; // a second click must not refund twice
  isChanging = true;
  showKeyMessage("", false);
  try {
    await callAPI(action, { ...openKey, ...parameters });
    await Promise.all([refreshUsage(), refreshPage()]);
    showKeyMessage(confirmation, false);
  } catch (error) {
    showKeyMessage(error.message, true);
  }
  isChanging = false;
}

function handleSubmit(formID, submit) {
  getElement(formID).addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
}

function handleRowClick(listID, select) {
  getElement(listID).addEventListener("click", (event) => {
    const row = event.target.closest("li");
    if (row) select(row.dataset.id);
  });
}

handleRowClick("policies", (name) => {
  selectedName = name;
  history.replaceState(null, "", "#" + new URLSearchParams({ policy: name }));
  setBlockOffset(0);
});
for (const listID of ["refused-keys", "busiest-keys", "blocks"]) handleRowClick(listID, (id) => showKey({ id }));
handleSubmit("lookup", () => {
  showKey({ key: getElement("lookup-key").value });
  getElement("lookup").reset(); // it may be a credential
});
handleSubmit("refund-form", () => {
  const units = getElement("refund-units").valueAsNumber;
  changeKey("refund", { units }, `Refunded up to ${formatPlural(units, "unit")}.`);
});
handleSubmit("block-form", () => changeKey("block", { duration: getElement("block-duration").value }, "Blocked. Other instances apply it within 2 s."));
handleSubmit("reset-form", () => changeKey("reset", {}, "Reset. Other instances apply it within 2 s."));
getElement("previous-blocks").addEventListener("click", () => setBlockOffset(Math.max(0, blockOffset - blocksPerResponse)));
getElement("next-blocks").addEventListener("click", () => setBlockOffset(blockOffset + blocksPerResponse));
getElement("close-dialog").addEventListener("click", () => getElement("key-dialog").close());
getElement("key-dialog").addEventListener("close", () => {
  if (!getElement("key-dialog").open) openKey = null;
});

for (;;) {
  if (!document.hidden || refreshCount === 0) await Promise.all([refreshPage(), refreshUsage()]);
  await new Promise((resolve) => setTimeout(resolve, refreshMillis));
}
