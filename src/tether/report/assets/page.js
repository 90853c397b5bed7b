const players = new Map();
const calm = matchMedia("(prefers-reduced-motion: reduce)");

/** Players are built on first use, so a page with sixty films opens as fast as one with one. */
function playerIn(container) {
  const stage = container?.querySelector(".stage");
  if (stage && !players.has(stage)) players.set(stage, new Player(stage));
  return players.get(stage);
}

function wireCard(card) {
  let byHand = false;
  card.querySelector("summary").addEventListener("click", () => (byHand = true));
  card.addEventListener("toggle", () => {
    const player = playerIn(card);
    if (!card.open) player?.pause();
    else if (byHand && !calm.matches) player?.play();
    byHand = false;
  });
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

function wireToolbar(toolbar) {
  const cards = [...document.querySelectorAll("#kinds .card")];
  const filters = [...toolbar.querySelectorAll("[data-show]")];
  for (const filter of filters) {
    filter.onclick = () => {
      const { show } = filter.dataset;
      for (const each of filters) each.setAttribute("aria-pressed", each === filter);
      for (const card of cards) card.hidden = Boolean(show) && card.dataset.contact !== show;
    };
  }
  const openAll = toolbar.querySelector(".open-all");
  openAll.onclick = () => {
    const open = openAll.textContent === "Open all";
    for (const card of cards) card.open = open;
    openAll.textContent = open ? "Close all" : "Open all";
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

document.querySelectorAll(".card").forEach(wireCard);
document.querySelectorAll(".command").forEach(addCopyButton);
document.querySelectorAll(".toolbar").forEach(wireToolbar);
document.querySelector("#worst a")?.addEventListener("click", (event) => reveal(event.target.hash));
addEventListener("hashchange", () => reveal(location.hash));
addEventListener("beforeprint", () => Player.playing?.rest());
reveal(location.hash);

const worst = playerIn(document.getElementById("worst"));
if (!calm.matches && !location.hash) worst?.play();
