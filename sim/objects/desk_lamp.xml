<mujoco model="desk_lamp">
  <default>
    <default class="desk_lamp_blue"><geom rgba="0.14 0.32 0.78 1"/></default>
    <default class="desk_lamp_red"><geom rgba="0.8 0.13 0.11 1"/></default>
    <default class="desk_lamp_white"><geom rgba="0.93 0.92 0.88 1"/></default>
    <default class="desk_lamp_yellow"><geom rgba="0.95 0.78 0.12 1"/></default>
    <default class="desk_lamp_black"><geom rgba="0.1 0.1 0.11 1"/></default>
  </default>
  <worldbody>
    <body name="desk_lamp">
      <!-- Base with a switch, a knob and a plug -->
      <geom class="desk_lamp_blue" type="cylinder" fromto="-0.06 0 0 -0.06 0 0.04" size="0.125"/>
      <geom class="desk_lamp_red" type="box" pos="0.01 -0.055 0.047" size="0.024 0.018 0.014"/>
      <geom class="desk_lamp_white" type="cylinder" fromto="-0.07 0.085 0.03 -0.07 0.085 0.08" size="0.021"/>
      <geom class="desk_lamp_yellow" type="box" pos="-0.175 -0.05 0.026" size="0.022 0.025 0.019" euler="0 0 25"/>
      <!-- Post and two arms -->
      <geom class="desk_lamp_black" type="cylinder" fromto="-0.08 0 0.03 -0.08 0 0.09" size="0.028"/>
      <geom class="desk_lamp_blue" type="cylinder" fromto="-0.08 0 0.07 -0.18 0 0.28" size="0.017"/>
      <geom class="desk_lamp_blue" type="cylinder" fromto="-0.18 0 0.28 0.02 0.02 0.46" size="0.017"/>
      <geom class="desk_lamp_white" type="cylinder" fromto="-0.14 -0.015 0.03 -0.2 -0.015 0.27" size="0.011"/>
      <!-- Elbow, with a knob on each side -->
      <geom class="desk_lamp_black" type="cylinder" fromto="-0.18 -0.03 0.28 -0.18 0.03 0.28" size="0.033"/>
      <geom class="desk_lamp_red" type="cylinder" fromto="-0.18 0.02 0.28 -0.18 0.06 0.28" size="0.022"/>
      <geom class="desk_lamp_yellow" type="box" pos="-0.18 -0.04 0.28" size="0.035 0.014 0.012" euler="0 30 0"/>
      <!-- Stepped shade, aimed forward and to the left, and bulb -->
      <geom class="desk_lamp_black" type="cylinder" fromto="0.01 0.015 0.48 0.04 0.03 0.444" size="0.032"/>
      <geom class="desk_lamp_blue" type="cylinder" fromto="0.03 0.025 0.456 0.07 0.045 0.408" size="0.055"/>
      <geom class="desk_lamp_blue" type="cylinder" fromto="0.06 0.04 0.42 0.09 0.055 0.384" size="0.078"/>
      <geom class="desk_lamp_blue" type="cylinder" fromto="0.085 0.0525 0.39 0.115 0.0675 0.354" size="0.1"/>
      <geom class="desk_lamp_white" type="cylinder" fromto="0.1 0.06 0.372 0.119 0.0695 0.3492" size="0.088"/>
      <geom class="desk_lamp_yellow" type="sphere" pos="0.122 0.071 0.345" size="0.042"/>
    </body>
  </worldbody>
</mujoco>
