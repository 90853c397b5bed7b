const LEAD_IN_S = 6;
const HOLD_AT_CONTACT_S = 0.9;

/** The animation of one finding. Inside a card it also drives the plots and the tables. */
class Player {
  static playing = null;

  constructor(stage) {
    const reel = new Reel(JSON.parse(document.getElementById(stage.dataset.reel).textContent));
    stage.replaceChildren(document.getElementById("player").content.cloneNode(true));
    const card = stage.closest(".card");
    this.reel = reel;
    this.find = (selector) => stage.querySelector(selector);
    this.road = new Road(this.find(".road"), reel);
    this.sight = card?.querySelector(".sight");
    this.moments = [...(card?.querySelectorAll("[data-frame]") ?? [])];
    this.cursors = [...(card?.querySelectorAll(".plot > svg") ?? [])].map((plot) =>
      addShape(plot, "line", { class: "cursor", y2: "100%" }),
    );
    this.wireControls();
    this.trimLegend();
    this.rest();
    new ResizeObserver(() => {
      if (!stage.clientWidth) return;
      requestAnimationFrame(() => {
        this.road.resize();
        this.road.draw(this.frame);
      });
    }).observe(stage);
  }

  wireControls() {
    const { reel, find } = this;
    this.slider = setAttributes(find("input"), { max: reel.end });
    this.slider.oninput = () => this.seek(this.slider.valueAsNumber);
    const toggle = () => (Player.playing === this ? this.pause() : this.play());
    find(".play").onclick = toggle;
    this.slider.onkeydown = (event) => {
      if (event.key !== " ") return;
      event.preventDefault();
      toggle();
    };
    find(".back").onclick = () => this.seek(reel.stops.findLast((stop) => stop < this.frame) ?? 0);
    find(".forward").onclick = () => this.seek(reel.stops.find((stop) => stop > this.frame) ?? reel.end);
    const contact = this.share(reel.last);
    if (reel.crashed) setAttributes(find(".contact-mark"), { x1: contact, x2: contact });
    if (reel.escape) {
      const { frame } = reel.escape;
      setAttributes(find(".escape-span"), { x: this.share(frame), width: this.share(reel.end - frame) });
    }
  }

  trimLegend() {
    const { cars, escape } = this.reel;
    const used = new Set(cars.map((car) => car.style));
    if (escape) used.add("ghost");
    if (cars.some((car) => car.seen?.includes("0"))) used.add("unseen");
    for (const swatch of this.find(".legend").children) swatch.hidden = !used.has(swatch.classList[1]);
  }

  share(frame) {
    return `${(100 * frame) / Math.max(this.reel.end, 1)}%`;
  }

  /** Wait at the contact, which says the most as a still picture. */
  rest() {
    this.seek(this.reel.last);
    this.resting = true;
  }

  seek(frame) {
    this.pause();
    this.resting = false;
    this.show(frame);
  }

  pause() {
    if (Player.playing === this) Player.playing = null;
    cancelAnimationFrame(this.request);
    this.find(".play").textContent = "Play";
  }

  play() {
    const { reel } = this;
    Player.playing?.pause();
    Player.playing = this;
    this.find(".play").textContent = "Pause";
    if (this.resting || this.frame >= reel.end) {
      this.show(Math.max(0, Math.round(reel.last - LEAD_IN_S / reel.frameSeconds)));
    }
    this.resting = false;
    let [before, hold] = [null, 0];
    const tick = (now) => {
      // A hidden tab gets no frames, and must not skip ahead when it comes back.
      const elapsed = Math.min((now - (before ?? now)) / 1000, 0.25);
      before = now;
      if (hold > 0) hold -= elapsed;
      else if (this.frame >= reel.end) return this.rest();
      else {
        const stop = this.frame < reel.last ? reel.last : reel.end;
        const next = this.frame + (elapsed * this.find("select").value) / reel.frameSeconds;
        if (next >= stop) hold = HOLD_AT_CONTACT_S;
        this.show(Math.min(next, stop));
      }
      this.request = requestAnimationFrame(tick);
    };
    this.request = requestAnimationFrame(tick);
  }

  show(frame) {
    const { reel } = this;
    this.frame = frame;
    this.road.draw(frame);
    this.slider.value = Math.round(frame);
    this.slider.setAttribute("aria-valuetext", `${reel.seconds(frame)}. ${this.road.describe(frame)}`);
    this.find(".clock").textContent = reel.seconds(frame);
    this.showReadout(frame);
    const x = this.share(frame);
    for (const cursor of this.cursors) setAttributes(cursor, { x1: x, x2: x });
    const now = this.moments.findLast((row) => Number(row.dataset.frame) <= frame);
    for (const row of this.moments) row.classList.toggle("now", row === now);
    const decision = reel.decisionAt(frame);
    if (this.sight && decision !== this.decision) this.showSight(decision);
    this.decision = decision;
  }

  showReadout(frame) {
    const { reel } = this;
    const after = frame > reel.last;
    const { poses, gap } = after ? reel.escapeAt(frame) : reel.realAt(frame);
    const readout = this.find(".readout");
    const say = (style, name, text) => {
      const item = setAttributes(addElement(readout, "span"), { class: style });
      addElement(item, "b", name);
      item.append(` ${text}`);
    };
    const doing = (car) => {
      const choice = after ? "" : reel.cars[car].choices[reel.decisionAt(frame)];
      const facts = [`${poses[car].speed.toFixed(1)} m/s`, choice, reel.unseen(car, frame) && "unseen"];
      return facts.filter(Boolean).join(", ");
    };
    readout.replaceChildren();
    say(after ? "ghost" : "victim", after ? "Witness" : reel.cars[reel.victim].label, doing(reel.victim));
    if (!reel.crashed) return;
    say("other", reel.cars[reel.other].label, doing(reel.other));
    say("gap", "Gap", `${gap.toFixed(1)} m`);
  }

  showSight(decision) {
    const { sight, framesPerDecision } = this.reel;
    const rows = sight.hundredths[decision - sight.first];
    this.sight.replaceChildren();
    if (!rows) {
      addElement(this.sight, "p", "Only the last observations are kept in this page.").className = "note";
      return;
    }
    const table = setAttributes(addElement(this.sight, "table"), { class: "dense" });
    const time = this.reel.seconds(decision * framesPerDecision);
    const origin = sight.relative ? " Other cars are measured from Ego." : "";
    addElement(table, "caption", `At ${time}, row by row, in metres and seconds.${origin}`);
    const head = table.createTHead().insertRow();
    const names = sight.features.map(({ name, unit }) => (unit ? `${name}, ${unit}` : name));
    for (const name of ["Car", ...names]) addElement(head, "th", name).scope = "col";
    const body = table.createTBody();
    sight.cars[decision - sight.first].forEach((car, index) => {
      const row = body.insertRow();
      row.classList.toggle("empty", car < 0);
      addElement(row, "th", sight.names[car] ?? "empty").scope = "row";
      sight.features.forEach((feature, column) => {
        addElement(row, "td", car < 0 ? "" : Player.seen(rows[index][column] / 100, feature));
      });
    });
  }

  /** A value at the end of its range may stand for any beyond it. */
  static seen(value, { name, unit, range }) {
    const text = value.toFixed(name === "presence" ? 0 : unit?.startsWith("m") ? 1 : 2).replace(/^-(?=[0.]+$)/, "");
    if (range && value >= Math.max(...range) - 0.005) return `≥ ${text}`;
    return range && value <= Math.min(...range) + 0.005 ? `≤ ${text}` : text;
  }
}
