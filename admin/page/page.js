// @ts-check

/** Milliseconds between refreshes. */
const interval = 5000;
/** Milliseconds for which a refresh waits for its answer. */
const patience = 4000;
/** Milliseconds after a key until the filter is applied. */
const typingPause = 150;

/**
 * @param {string} id
 * @param {Document} page
 * @returns {HTMLElement}
 */
const part = (id, page = document) => /** @type {HTMLElement} */ (page.getElementById(id));

const filter = /** @type {HTMLInputElement} */ (part("filter"));

/** @type {Map<string, boolean>} The pools that the reader has unfolded or folded, by ID. */
const chosen = new Map();
/** When the data on the screen came. */
let updatedAt = Date.now();
/** The query that it came for. */
let shownQuery = location.search;
/** Why the last refresh failed, if it did. */
let failure = "";
/** The refresh that is under way. */
let request = new AbortController();
/** The timer of the next one. */
let timer = 0;

/**
 * Says what a node is, so that it can be found again in a newer page.
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
	return node instanceof Element ? `${node.nodeName} ${node.id || node.getAttribute("data-key") || ""}` : node.nodeName;
}

/**
 * Makes a node like a newer one, and touches only what differs.
 * @param {Node} node
 * @param {Node} fresh
 * @returns {void}
 */
function update(node, fresh) {
	if (node instanceof Element && fresh instanceof Element) {
		updateAttributes(node, fresh);
		updateChildren(node, fresh);
	} else if (node instanceof Text && fresh instanceof Text && node.data !== fresh.data) {
		node.data = fresh.data;
	}
}

/**
 * @param {Element} element
 * @param {Element} fresh
 * @returns {void}
 */
function updateAttributes(element, fresh) {
	for (const name of element.getAttributeNames()) {
		if (!fresh.hasAttribute(name)) element.removeAttribute(name);
	}
	for (const {name, value} of fresh.attributes) {
		if (element.getAttribute(name) !== value) element.setAttribute(name, value);
	}
}

/**
 * @param {Element} parent
 * @param {Element} fresh
 * @returns {void}
 */
function updateChildren(parent, fresh) {
	/** @type {Map<string, ChildNode[]>} */
	const unused = new Map();
	for (const child of [...parent.childNodes].reverse()) {
		const alike = unused.get(keyOf(child)) ?? [];
		alike.push(child);
		unused.set(keyOf(child), alike);
	}
	const wanted = [...fresh.childNodes].map((freshChild) => {
		const child = unused.get(keyOf(freshChild))?.pop();
		if (child && !child.isEqualNode(freshChild)) update(child, freshChild);
		return child ?? freshChild;
	});
	for (const child of [...unused.values()].flat()) child.remove();

	let next = parent.firstChild;
	for (const child of wanted) {
		if (child === next) {
			next = child.nextSibling;
		} else {
			parent.insertBefore(child, next);
		}
	}
}

/**
 * Returns a function that puts the focus and the selection back, which moving a row or replacing a text takes away.
 * @returns {() => void}
 */
function rememberReader() {
	const focused = document.activeElement;
	const selection = getSelection();
	const ends = selection?.anchorNode && selection.focusNode && !selection.isCollapsed
		? [rememberPlace(selection.anchorNode, selection.anchorOffset), rememberPlace(selection.focusNode, selection.focusOffset)]
		: [];
	return () => {
		if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({preventScroll: true});
		const [anchor, focus] = ends.map((recall) => recall());
		if (!selection || !anchor || !focus) return;
		const now = [selection.anchorNode, selection.anchorOffset, selection.focusNode, selection.focusOffset];
		if ([...anchor, ...focus].some((end, i) => end !== now[i])) selection.setBaseAndExtent(...anchor, ...focus);
	};
}

/**
 * Returns a function that finds a place in a node again, unless the node has gone. The end of a text stays its end.
 * @param {Node} node
 * @param {number} offset
 * @returns {() => [Node, number] | null}
 */
function rememberPlace(node, offset) {
	const length = () => node instanceof Text ? node.length : node.childNodes.length;
	const atEnd = offset === length();
	return () => node.isConnected ? [node, atEnd ? length() : Math.min(offset, length())] : null;
}

/**
 * Returns the pools that are to stay unfolded. One that has recovered is among them, so that nothing folds under the reader's eyes.
 * @returns {Set<string>}
 */
function unfolded() {
	const shown = location.search === shownQuery ? [...document.querySelectorAll("details[open]")].map((pool) => pool.id) : [];
	return new Set([...shown, ...chosen.keys()].filter((id) => chosen.get(id) !== false));
}

/**
 * @param {Document} fresh
 * @returns {void}
 */
function show(fresh) {
	const open = unfolded();
	for (const pool of fresh.querySelectorAll("details")) {
		pool.open = chosen.get(pool.id) ?? (pool.open || open.has(pool.id));
	}
	const restoreReader = rememberReader();
	for (const id of ["icon", "brand", "main"]) update(part(id), part(id, fresh));
	restoreReader();
	document.title = fresh.title;
	if (location.search !== shownQuery) {
		shownQuery = location.search;
		scrollTo(0, 0);
	}
}

/**
 * Fetches the page again. If that fails, the error says why in the reader's terms.
 * @param {AbortSignal} replaced
 * @returns {Promise<Document>}
 */
async function load(replaced) {
	const url = new URL(location.origin + location.pathname + location.search); // fetch refuses a URL with a password
	const open = [...unfolded()].join(" ");
	if (open) url.searchParams.set("open", open);

	const timeout = AbortSignal.timeout(patience);
	let response, text;
	try {
		response = await fetch(url, {signal: AbortSignal.any([replaced, timeout])});
		text = await response.text();
	} catch {
		throw new Error(timeout.aborted ? `Caddy has not answered within ${patience / 1000} s` : "Caddy cannot be reached");
	}
	const said = response.headers.get("Content-Type")?.startsWith("text/plain") ? text.trim().slice(0, 200) : "";
	if (response.status === 401 || response.status === 403) {
		throw new Error(`Access is refused (${response.status})${said && ": " + said}`);
	}
	if (!response.ok) {
		throw new Error(`The server answers with error ${response.status}${said && ": " + said}`);
	}
	const fresh = new DOMParser().parseFromString(text, "text/html");
	if (!fresh.documentElement.dataset.build) {
		throw new Error("This address no longer has the status page");
	}
	return fresh;
}

/** @returns {Promise<void>} */
async function refresh() {
	clearTimeout(timer);
	request.abort();
	request = new AbortController();
	const {signal} = request;
	try {
		const fresh = await load(signal);
		if (fresh.documentElement.dataset.build !== document.documentElement.dataset.build) location.reload();
		show(fresh);
		updatedAt = Date.now();
		failure = "";
	} catch (error) {
		if (signal.aborted) return;
		failure = /** @type {Error} */ (error).message;
	}
	showFailure();
	timer = setTimeout(refresh, interval);
}

/** @returns {void} */
function showFailure() {
	document.body.classList.toggle("stale", failure !== "");
	part("stale").hidden = !failure;
	if (!failure) return;
	const seconds = Math.round((Date.now() - updatedAt) / 1000);
	const age = seconds < 120 ? `${seconds} s` : seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
	if (part("cause").textContent !== `${failure}.`) part("cause").textContent = `${failure}.`; // a screen reader says each change
	part("age").textContent = `What you see is ${age} old.`;
	document.title = `(!) ${age} old: ${failure} · ioloop`;
	part("icon").setAttribute("href", part("icon").getAttribute("href")?.replace(/%23\w{6}/, "%23888888") ?? "");
}

/** @returns {void} */
function applyFilter() {
	const query = new URLSearchParams(location.search);
	query.delete("open");
	query.set("q", filter.value.trim());
	if (!query.get("q")) query.delete("q");
	history.replaceState(null, "", location.pathname + (query.size ? `?${query}` : ""));
	request.abort();
	clearTimeout(timer);
	timer = setTimeout(refresh, typingPause);
}

/**
 * Notes a fold, and follows a link to a pool or a server in place if that is on the screen.
 * @param {MouseEvent} event
 * @returns {void}
 */
function onClick(event) {
	const target = /** @type {Element} */ (event.target);
	const pool = target.closest("summary")?.parentElement;
	if (pool instanceof HTMLDetailsElement) {
		chosen.set(pool.id, !pool.open);
		if (!pool.open) refresh();
		return;
	}
	const linked = part(target.closest("a")?.hash.slice(1) ?? "");
	if (linked instanceof HTMLDetailsElement && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
		event.preventDefault();
		chosen.set(linked.id, true);
		linked.open = true;
		linked.scrollIntoView();
		linked.querySelector("summary")?.focus();
		refresh();
	}
}

/**
 * @param {KeyboardEvent} event
 * @returns {void}
 */
function onKey(event) {
	if (event.key === "/" && event.target !== filter && !event.ctrlKey && !event.metaKey) {
		event.preventDefault();
		filter.select();
		filter.focus();
	}
}

filter.addEventListener("input", applyFilter);
part("search").addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("click", onClick);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(showFailure, 1000);
timer = setTimeout(refresh, interval);
