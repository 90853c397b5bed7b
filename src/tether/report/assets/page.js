const players = new Map();
const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

/** Players are built on first use, so a page with sixty animations opens as fast as one with one. */
function playerIn(container) {
  const stage = container?.querySelector(".stage");
  if (stage && !players.has(stage)) players.set(stage, new Player(stage));
  return players.get(stage);
}

function setUpCard(card) {
  let clicked = false;
  card.querySelector("summary").addEventListener("click", () => (clicked = true));
  card.addEventListener("toggle", () => {
    const player = playerIn(card);
    if (!card.open) player?.pause();
    else if (clicked && !reducedMotion.matches) player?.play();
    clicked = false;
  });
}

function setUpCause(cause) {
  const player = playerIn(cause);
  const button = cause.querySelector("[data-seek]");
  if (button) Object.assign(button, { hidden: false, onclick: () => player.seek(Number(button.dataset.seek)) });
}

function addCopyButton(command) {
  const code = command.querySelector("code");
  const button = setAttributes(addElement(command, "button", "Copy"), { "aria-live": "polite" });
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
  };
  button.onblur = () => (button.textContent = "Copy");
}

function setUpToolbar(toolbar) {
  const cards = [...document.querySelectorAll(".card")];
  const filters = [...toolbar.querySelectorAll("[data-show]")];
  const openAll = toolbar.querySelector(".open-all");
  const allOpen = () => cards.every((card) => card.open || card.hidden);
  const label = () => (openAll.textContent = allOpen() ? "Close all" : "Open all");
  for (const card of cards) card.addEventListener("toggle", label);
  for (const filter of filters) {
    filter.onclick = () => {
      const { show } = filter.dataset;
      for (const each of filters) each.setAttribute("aria-pressed", each === filter);
      for (const card of document.querySelectorAll("#kinds .card")) {
        card.hidden = Boolean(show) && card.dataset.contact !== show;
      }
      label();
    };
  }
  openAll.onclick = () => {
    const open = !allOpen();
    for (const card of cards) card.open = open;
    label();
  };
  toolbar.hidden = false;
}

/** A link to a card opens it, so that one finding can be pointed at. */
function reveal(hash) {
  const card = document.getElementById(hash.slice(1));
  if (!card?.matches(".card")) return;
  if (card.hidden) document.querySelector('[data-show=""]').click();
  card.open = true;
  card.scrollIntoView();
}

/** Paper gets every card, open and at its contact. The screen is put back afterwards. */
function showAllForPrint() {
  const cards = [...document.querySelectorAll(".card")];
  const before = cards.map(({ open, hidden }) => ({ open, hidden }));
  const paused = [...players.values()].filter((player) => !player.atContact).map((x) => [x, x.frame]);
  for (const card of cards) {
    Object.assign(card, { open: true, hidden: false });
    playerIn(card);
  }
  for (const player of players.values()) player.showContact();
  const putBack = () => {
    cards.forEach((card, index) => Object.assign(card, before[index]));
    for (const [player, frame] of paused) player.seek(frame);
  };
  addEventListener("afterprint", putBack, { once: true });
}

document.querySelectorAll(".card").forEach(setUpCard);
document.querySelectorAll(".cause").forEach(setUpCause);
document.querySelectorAll(".command").forEach(addCopyButton);
document.querySelectorAll(".toolbar").forEach(setUpToolbar);
// Only a second click needs this. On the first, scrolling early would leave Back nowhere to go.
document.querySelector("#worst a")?.addEventListener("click", ({ target }) => {
  if (target.hash === location.hash) reveal(target.hash);
});
addEventListener("hashchange", () => reveal(location.hash));
addEventListener("beforeprint", showAllForPrint);
reveal(location.hash);

const worst = playerIn(document.getElementById("worst"));
if (!reducedMotion.matches && !location.hash) worst?.play();
