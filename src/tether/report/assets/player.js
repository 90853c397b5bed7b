const LEAD_IN_S = 6;
const HOLD_AT_CONTACT_S = 0.9;

/** The animation of one finding. Inside a card or a cause it also drives the plots and the tables. */
class Player {
  static playing = null;

  constructor(stage) {
    const packed = document.getElementById(stage.dataset.trajectory).textContent;
    stage.replaceChildren(document.getElementById("player").content.cloneNode(true));
    const card = stage.closest(".card, .cause")?.querySelector(".inside");
    this.trajectory = new Trajectory(JSON.parse(packed));
    this.find = (selector) => stage.querySelector(selector);
    this.road = new Road(this.find(".road"), this.trajectory);
    this.observation = card?.querySelector(".observation");
    this.moments = [...(card?.querySelectorAll("[data-frame]") ?? [])];
    this.cursors = [...(card?.querySelectorAll(".plot > svg") ?? [])].map((plot) =>
      addShape(plot, "line", { class: "cursor", y2: "100%" }),
    );
    this.setUpControls();
    this.trimLegend();
    this.showContact();
    new ResizeObserver(() => {
      if (!stage.clientWidth) return;
      requestAnimationFrame(() => {
        this.road.resize();
        this.road.draw(this.frame);
      });
    }).observe(stage);
  }

  setUpControls() {
    const { find } = this;
    const { stops, last, end, crashed, leftRoad, escape } = this.trajectory;
    this.slider = setAttributes(find("input"), { max: end });
    this.slider.oninput = () => this.seek(this.slider.valueAsNumber);
    const toggle = () => (Player.playing === this ? this.pause() : this.play());
    find(".play").onclick = toggle;
    this.slider.onkeydown = (event) => {
      if (event.key !== " ") return;
      event.preventDefault();
      toggle();
    };
    find(".back").onclick = () => this.seek(stops.findLast((stop) => stop < this.frame) ?? 0);
    find(".forward").onclick = () => this.seek(stops.find((stop) => stop > this.frame) ?? end);
    const contact = this.share(leftRoad ?? last);
    if (crashed || leftRoad !== null) setAttributes(find(".contact-mark"), { x1: contact, x2: contact });
    if (!escape) return;
    setAttributes(find(".escape-span"), { x: this.share(escape.frame), width: this.share(end - escape.frame) });
  }

  trimLegend() {
    const { cars, escape } = this.trajectory;
    const used = new Set(cars.map((car) => car.style));
    if (escape) used.add("ghost");
    if (cars.some((car) => car.seen?.includes("0"))) used.add("unseen");
    for (const swatch of this.find(".legend").children) swatch.hidden = !used.has(swatch.classList[1]);
  }

  share(frame) {
    return `${(100 * frame) / Math.max(this.trajectory.end, 1)}%`;
  }

  /** Wait at the contact, which says the most as a still picture. */
  showContact() {
    this.seek(this.trajectory.last);
    this.atContact = true;
  }

  seek(frame) {
    this.pause();
    this.atContact = false;
    this.show(frame);
  }

  pause() {
    if (Player.playing === this) Player.playing = null;
    cancelAnimationFrame(this.request);
    this.find(".play").textContent = "Play";
  }

  play() {
    const { trajectory } = this;
    Player.playing?.pause();
    Player.playing = this;
    this.find(".play").textContent = "Pause";
    if (this.atContact || this.frame >= trajectory.end) {
      this.show(Math.max(0, Math.round(trajectory.last - LEAD_IN_S / trajectory.frameSeconds)));
    }
    this.atContact = false;
    let [before, hold] = [null, 0];
    const tick = (now) => {
      // A hidden tab gets no frames, and must not skip ahead when it comes back.
      const elapsed = Math.min((now - (before ?? now)) / 1000, 0.25);
      before = now;
      if (hold > 0) hold -= elapsed;
      else if (this.frame >= trajectory.end) return this.showContact();
      else {
        const stop = this.frame < trajectory.last ? trajectory.last : trajectory.end;
        const next = this.frame + (elapsed * this.find("select").value) / trajectory.frameSeconds;
        if (next >= stop) hold = HOLD_AT_CONTACT_S;
        this.show(Math.min(next, stop));
      }
      this.request = requestAnimationFrame(tick);
    };
    this.request = requestAnimationFrame(tick);
  }

  show(frame) {
    const { trajectory } = this;
    this.frame = frame;
    this.road.draw(frame);
    this.slider.value = Math.round(frame);
    this.slider.setAttribute("aria-valuetext", `${trajectory.seconds(frame)}. ${this.road.describe(frame)}`);
    this.find(".clock").textContent = trajectory.seconds(frame);
    this.showReadout(frame);
    const x = this.share(frame);
    for (const cursor of this.cursors) setAttributes(cursor, { x1: x, x2: x });
    const now = this.moments.findLast((row) => Number(row.dataset.frame) <= frame);
    for (const row of this.moments) row.classList.toggle("now", row === now);
    const decision = trajectory.decisionAt(frame);
    if (this.observation && decision !== this.decision) this.showObservation(decision);
    this.decision = decision;
  }

  showReadout(frame) {
    const { trajectory } = this;
    const after = frame > trajectory.last;
    const { poses, gap } = after ? trajectory.escapeAt(frame) : trajectory.realAt(frame);
    const readout = this.find(".readout");
    const say = (style, name, text) => {
      const item = setAttributes(addElement(readout, "span"), { class: style });
      addElement(item, "b", name);
      item.append(` ${text}`);
    };
    const doing = (car) => {
      const choice = after ? "" : trajectory.cars[car].choices[trajectory.decisionAt(frame)];
      const facts = [`${poses[car].speed.toFixed(1)} m/s`, choice, trajectory.unseen(car, frame) && "unseen"];
      return facts.filter(Boolean).join(", ");
    };
    readout.replaceChildren();
    const { cars, victim, other } = trajectory;
    say(after ? "ghost" : "victim", after ? "Witness" : cars[victim].label, doing(victim));
    if (!trajectory.crashed || poses[other].absent) return;
    say("other", cars[other].label, doing(other));
    say("gap", "Gap", `${gap.toFixed(1)} m`);
  }

  showObservation(decision) {
    const { observed, framesPerDecision } = this.trajectory;
    const rows = observed.hundredths[decision - observed.first];
    this.observation.replaceChildren();
    if (!rows) {
      addElement(this.observation, "p", "Only the last observations are kept in this page.").className = "note";
      return;
    }
    const table = setAttributes(addElement(this.observation, "table"), { class: "dense" });
    const time = this.trajectory.seconds(decision * framesPerDecision);
    const origin = observed.relative ? " Other cars are measured from Ego." : "";
    addElement(table, "caption", `At ${time}, row by row, in metres and seconds.${origin}`);
    const head = table.createTHead().insertRow();
    const names = observed.features.map(({ name, unit }) => (unit ? `${name}, ${unit}` : name));
    for (const name of ["Car", ...names]) addElement(head, "th", name).scope = "col";
    const body = table.createTBody();
    observed.cars[decision - observed.first].forEach((car, index) => {
      const row = body.insertRow();
      row.classList.toggle("empty", car < 0);
      addElement(row, "th", observed.names[car] ?? "empty").scope = "row";
      observed.features.forEach((feature, column) => {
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
